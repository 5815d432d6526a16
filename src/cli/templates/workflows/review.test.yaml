# yaml-language-server: $schema=../lattice.schema.json
x-writing: &writing
  draft: Lift broken.
  clarity: Say until when.
  tone: Say sorry.
  revise: Sorry, the lift is out until Friday.

tests:
  - name: the revision hears both critics, and is saved once approved
    fire: review
    goal: Tell the office about the lift.
    replies: {<<: *writing, publish: saved}
    decisions: {publish: approve}
    expect:
      status: completed
      nodes:
        revise: {prompt: {contains: [Say until when., Say sorry.]}}
        publish: {prompt: {contains: until Friday}}

  - name: a rejected notice is not saved
    fire: review
    goal: Tell the office about the lift.
    replies: *writing
    decisions: {publish: reject}
    expect: {error: REJECTED}
