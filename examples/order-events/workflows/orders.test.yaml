tests:
  - name: an order is booked as one line, and that is announced
    fire: book
    input: {id: A17, total: 40}
    replies: {book: A17 40}
    expect:
      nodes:
        book: {prompt: A17 40}
      emits: [{event: order.booked, payload: A17 40}]

  - name: a large order is flagged by its id
    fire: flag-large
    input: {id: A18, total: 2500}
    replies: {flag-large: flagged}
    expect:
      nodes:
        flag-large: {command: echo Order A18 needs a second look.}
