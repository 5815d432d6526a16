# A model with tools that are commands.
#
#   lattice -C examples/disk-helper fire helper "How much space is free in /tmp?"
tools:
  - id: free_space
    description: Says how much disk space is free in a folder.
    parameters:
      type: object
      properties:
        folder: {type: string, description: An absolute path}
      required: [folder]
    command: [df, -h, --, "{{ args.folder }}"]
    idempotent: true

agents:
  - id: helper
    provider: ollama
    model: ${HELPER_MODEL:-llama3.2}
    tools: [free_space]
    max_turns: 5
