methods:
  - task: brief
    goal: "brief me on {topic}"
    ordered: true
    subtasks:
      - {task: study}
      - {title: Doubts, do: "Say what is doubtful in these findings on {{ topic }}.", assignee: skeptic}

  - task: study
    when: input.depth != 'deep'
    subtasks:
      - id: questions
        do: "List the three questions that a newcomer to {{ topic }} most needs answered."
        assignee: researcher
        output_schema:
          type: object
          required: [questions]
          properties:
            questions: {type: array, items: {type: string}, maxItems: 5}
      - id: answers
        for_each: deps.questions.questions
        title: "{{ item }}"
        do: "Answer this question about {{ topic }}: {{ item }}"
        assignee: researcher

  # How to go deep depends on the topic, so that is left to the model.
  - task: study
    open: true
    description: "Study {{ topic }} in depth, from the angles that matter most for it."
