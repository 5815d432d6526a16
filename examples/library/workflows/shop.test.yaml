tests:
  - name: the clerk is told of a refund that the hook denies
    fire: clerk
    goal: Refund 900.
    replies:
      clerk: [{tool: refund, arguments: {amount: 900}}, That is more than I may refund.]
    hooks:
      large-refunds: {action: deny, reason: it is over the limit}
    expect:
      nodes:
        clerk: {conversation: {contains: it is over the limit}}

  - name: a refund that the hook allows is paid
    fire: clerk
    goal: Refund 20.
    replies:
      clerk: [{tool: refund, arguments: {amount: 20}, result: Paid 20.}, It is on its way.]
    expect:
      nodes:
        clerk: {conversation: {contains: Paid 20.}}
