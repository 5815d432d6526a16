# yaml-language-server: $schema=../lattice.schema.json
tests:
  - name: the model sees the file that it asks for
    fire: assistant
    goal: Where is the spare key?
    replies:
      librarian:
        - {tool: read_file, arguments: {path: notes.md}, result: The spare key is under the blue flowerpot.}
        - Under the flowerpot.
    expect:
      output: Under the flowerpot.
      nodes:
        librarian: {conversation: {contains: blue flowerpot}}
