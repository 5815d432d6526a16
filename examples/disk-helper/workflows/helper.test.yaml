tests:
  - name: a call with no folder goes back to the model, which mends it
    fire: helper
    goal: How much room is in /tmp?
    replies:
      helper:
        - {tool: free_space}
        - {tool: free_space, arguments: {folder: /tmp}, result: 12G available}
        - There are 12 GB free.
    expect:
      output: There are 12 GB free.
      unattended: true
      nodes:
        helper: {conversation: {contains: [do not fit the tool's schema, 12G available]}}
