# yaml-language-server: $schema=../lattice.schema.json
tests:
  - name: a comparison needs no planning call
    fire: team
    goal: compare trains with planes
    replies:
      Study trains: Trains are clean.
      Study planes: Planes are fast.
      Weigh: Take the train.
      chief: Take the train, unless it is far.
    expect:
      model_calls: 4
      nodes:
        chief: {route: htn}
        Weigh: {prompt: {contains: [Trains are clean., Planes are fast.]}}

  - name: the model plans any other goal
    fire: team
    goal: Organize a picnic for twenty people.
    replies:
      chief:
        - plan: [{title: Food, description: List the food., assignee: finder}]
        - Bring sandwiches.
      finder: Sandwiches travel well.
    expect: {output: Bring sandwiches.}
