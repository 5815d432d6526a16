# Plans for the `research-by-method` workflow. A goal that matches no pattern is planned by the model.
methods:
  - task: compare
    goal: "compare {a} with {b}"
    subtasks:
      - {id: left, task: study, with: {topic: "{{ a }}"}}
      - {id: right, task: study, with: {topic: "{{ b }}"}}
      - {id: verdict, do: "Weigh {{ a }} against {{ b }}.", assignee: writer, depends_on: [left, right]}

  - task: assess
    goal: "assess {topic}"
    subtasks:
      - {id: study, task: study, with: {topic: "{{ topic }}"}}
      # No method covers `alternatives`, so the model breaks that one task down.
      - {id: others, task: alternatives, description: "Find the main alternatives to {{ topic }}."}
      - {id: verdict, do: "Say when {{ topic }} is the right choice.", assignee: writer, depends_on: [study, others]}

  - task: study
    ordered: true
    subtasks:
      - {title: "Facts on {{ topic }}", do: "Gather the main facts about {{ topic }}.", assignee: researcher}
      - {title: "Doubts on {{ topic }}", do: "Restate these facts about {{ topic }} in brief, and add its drawbacks.", assignee: skeptic}
