tests:
  - name: every role takes part, in order
    fire: release
    goal: Announce the new kettle.
    replies:
      drafter: The fastest kettle ever.
      legal: '"Fastest" needs proof.'
      editor: A fast kettle.
      office: A fast kettle.
    expect:
      nodes:
        office: {route: governance, tasks: [drafter, legal, editor]}
        legal: {prompt: {contains: The fastest kettle ever.}}
        editor: {prompt: {contains: needs proof}}

  - name: a draft that legal has not seen is never the answer
    fire: release
    goal: Announce the new kettle.
    replies:
      drafter: The fastest kettle ever.
      legal: {error: PROVIDER_UNAVAILABLE, always: true}
    expect: {status: failed, output: ""}
