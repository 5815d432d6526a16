# yaml-language-server: $schema=../lattice.schema.json
# Four programs in a graph. Each gets a message on standard input, and its output goes to those that depend on it.
#
#   lattice fire hello "the quick brown fox"
#   lattice show last
#   lattice test

workflows:
  - id: hello
    description: Shouts a sentence and counts its words.
    entry_point: listen

agents:
  # The first node is given the goal. `idempotent` says that it may be run again after a crash.
  - id: listen
    command: [cat]
    idempotent: true

  # These two run at the same time.
  - id: shout
    depends_on: [listen]
    command: [tr, a-z, A-Z]
    idempotent: true

  - id: count
    depends_on: [listen]
    command: sleep 1; wc -w
    idempotent: true

  # This waits for both. In a list, each argument is a template.
  - id: report
    depends_on: [shout, count]
    command: [printf, '%s (%s words)\n', "{{ deps.shout }}", "{{ deps.count }}"]
    idempotent: true
