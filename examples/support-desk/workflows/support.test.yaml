x-refund: &refund {tool: refund, arguments: {order: "1042", amount: 19.9}, result: The refund is on its way.}

tests:
  - name: a refund waits for a person
    fire: support
    goal: Please refund order 1042.
    input: {customer: c-7}
    replies: {support: *refund}
    expect: {status: waiting}

  - name: an approved refund is made
    fire: support
    goal: Please refund order 1042.
    input: {customer: c-7}
    replies: {support: [*refund, Your money is on its way.]}
    decisions: {support: approve}
    expect:
      nodes:
        support: {conversation: {contains: The refund is on its way.}}

  - name: a rejected refund is not made, and the agent is told why
    fire: support
    goal: Please refund order 1042.
    input: {customer: c-7}
    replies: {support: [*refund, That order is too old to refund.]}
    decisions:
      support: {action: reject, answer: It is two years old.}
    expect:
      nodes:
        support: {conversation: {contains: two years old, lacks: on its way}}
