# Agents that are wired by events. It needs no model.
#
#   lattice -C examples/order-events emit order.placed '{"id": "A-17", "total": 250}'
#   cat examples/order-events/ledger.txt
agents:
  - id: book
    description: Adds an order to the ledger, once, however often its event arrives.
    reacts_to: {event: order.placed, key: input.id}
    prompt: "{{ input.id }} {{ input.total }}\n"
    # Appending is a side effect: if a crash cuts it off, a person is asked before it runs again.
    command: [tee, -a, ledger.txt]
    emits: [order.booked]

  - id: takings
    description: Adds up the ledger.
    reacts_to: [order.booked]
    command: [awk, '{ sum += $2 } END { print NR " orders, " sum " in all" }', ledger.txt]
    idempotent: true

  - id: flag-large
    reacts_to: {event: order.*, when: input.total is number and input.total >= 1000}
    command: [echo, "Order {{ input.id }} needs a second look."]
    idempotent: true
