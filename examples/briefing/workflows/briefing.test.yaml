tests:
  - name: each question becomes a task
    fire: briefing
    goal: brief me on tides
    input: {depth: quick}
    replies:
      researcher:
        - json: {questions: ["What causes them?", "How high do they get?"]}
      What causes them?: The moon.
      How high do they get?: Up to 16 metres.
      skeptic: The sun matters too.
      lead: Tides follow the moon and the sun.
    expect:
      output: Tides follow the moon and the sun.
      nodes:
        Doubts: {prompt: {contains: [The moon., 16 metres]}}

  - name: a deep study is left to the model
    fire: briefing
    goal: brief me on tides
    input: {depth: deep}
    replies:
      lead:
        - plan: [{title: Physics, description: Explain the forces., assignee: researcher}]
        - Tides in depth.
      researcher: Gravity differs across the planet.
      skeptic: Coasts complicate it.
    expect:
      nodes:
        lead: {tasks: [Physics, Doubts]}
        lead/decompose: {prompt: {contains: Study tides in depth}}
