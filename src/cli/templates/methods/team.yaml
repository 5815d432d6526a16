# yaml-language-server: $schema=../lattice.schema.json
methods:
  - task: compare
    goal: "compare {a} with {b}"
    subtasks:
      - {id: left, title: "Study {{ a }}", do: "Give the main facts about {{ a }}.", assignee: finder}
      - {id: right, title: "Study {{ b }}", do: "Give the main facts about {{ b }}.", assignee: finder}
      - {title: Weigh, do: "Weigh {{ a }} against {{ b }}.", assignee: adviser, depends_on: [left, right]}
