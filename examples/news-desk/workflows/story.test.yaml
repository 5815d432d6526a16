tests:
  - name: the story gets a headline and a length
    fire: story
    goal: Cover the new bridge.
    replies:
      chief:
        - plan:
            - {title: Find, description: Find the news., tools: [web_search]}
            - {title: Check, description: Check the figures., assignee: analyst, depends_on: [Find]}
        - The bridge opens in May.
      reporter:
        - {tool: web_search, arguments: {query: new bridge}, result: It opens in May.}
        - It opens in May.
      analyst: The date holds.
      headline: Bridge to open
      length: 5
    expect:
      output: {contains: Bridge to open}
      nodes:
        Find: {assignee: reporter}
        headline: {prompt: "Write a headline for: The bridge opens in May."}
        length: {prompt: The bridge opens in May.}
