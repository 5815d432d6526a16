tests:
  - name: the skeptic sees the facts, and the lead sees both
    fire: research
    goal: Are heat pumps worth it?
    replies:
      lead:
        - plan:
            - {title: Facts, description: Gather the facts., assignee: researcher}
            - {title: Doubts, description: Find the risks., assignee: skeptic, depends_on: [Facts]}
        - Mostly, yes.
      researcher: They move three units of heat for one of power.
      skeptic: They cost more to fit.
    expect:
      output: Mostly, yes.
      nodes:
        Doubts: {prompt: {contains: three units of heat}}
        lead/synthesis: {prompt: {contains: [three units of heat, cost more to fit]}}

  - name: a comparison needs no planning call
    fire: research-by-method
    goal: compare tea with coffee
    replies:
      Facts on tea: Tea is a leaf.
      Facts on coffee: Coffee is a seed.
      Doubts on tea: Tea stains.
      Doubts on coffee: Coffee keeps you up.
      writer: It depends on the hour.
      lead: Tea at night, coffee by day.
    expect:
      model_calls: 6
      nodes:
        lead: {route: htn}
        Doubts on tea: {prompt: {contains: a leaf, lacks: a seed}}
        writer: {prompt: {contains: [Tea stains, keeps you up]}}
