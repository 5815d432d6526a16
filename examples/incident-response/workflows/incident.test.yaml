tests:
  - name: the brief holds every finding, and says who gave none
    fire: brief
    input:
      outputs: {platform: A deploy went out at 14:02., database: Locks are piling up., security: null}
    replies: {brief: Roll the deploy back.}
    expect:
      nodes:
        brief: {prompt: {contains: ["14:02", Locks are piling up., This specialist gave no answer.]}}
      emits: [{event: incident.briefed, payload: Roll the deploy back.}]
