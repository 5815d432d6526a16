x-verdicts:
  - &accept {json: {accept: true}, always: true}

tests:
  - name: a task that the judges doubt is revised
    fire: article
    goal: Explain the first moon landing.
    replies:
      chief:
        - plan: [{title: Date, description: Say when it was., assignee: reporter, verify: true}]
        - It was in 1969.
      reporter: [In 1968., In 1969.]
      accuracy: [{json: {accept: false, critique: It was a year later.}}, *accept]
      logic: [{json: {accept: false, critique: No source.}}, *accept]
      summary: People reached the moon in 1969.
    expect:
      output: People reached the moon in 1969.
      nodes:
        Date: {output: In 1969., conversation: {contains: a year later}}

  - name: the fixer gives a failed task to another worker
    fire: article
    goal: Explain the first moon landing.
    replies:
      chief:
        - plan: [{title: Engines, description: Describe the engines., assignee: reporter}]
        - It had five engines.
      reporter: {error: the provider refuses}
      fixer: {json: {reassign: [{task: t1, assignee: specialist}]}}
      specialist: Five F-1 engines.
      summary: Five engines lifted it.
      accuracy: *accept
      logic: *accept
    expect:
      nodes:
        chief/synthesis: {prompt: {contains: Five F-1 engines.}}
