# yaml-language-server: $schema=../lattice.schema.json
# A test runs no program and no model: `replies` stands in for them.
tests:
  - name: the report gets both branches
    fire: hello
    goal: the quick brown fox
    replies:
      listen: the quick brown fox
      shout: THE QUICK BROWN FOX
      count: "4"
      report: THE QUICK BROWN FOX (4 words)
    expect:
      status: completed
      nodes:
        shout: {prompt: the quick brown fox}
        report: {command: {contains: [THE QUICK BROWN FOX, "4"]}}
