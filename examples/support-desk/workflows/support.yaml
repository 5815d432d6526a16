# A support agent with a memory for each customer, and refunds that wait for a person.
#
#   cd examples/support-desk
#   lattice fire support "Order 1042, 30 euros, came broken." --input '{"customer": "c-17", "ticket": "t-1"}'
#   lattice fire support "Please refund it." --input '{"customer": "c-17", "ticket": "t-1"}'
#   lattice approve last
#   lattice memory show support --scope c-17
#
# Recall downloads all-MiniLM-L6-v2 (90 MB) on first use.
tools:
  - id: refund
    description: Refunds an order. A person checks each refund first.
    parameters:
      type: object
      properties:
        order: {type: string, description: The order's number}
        amount: {type: number, description: In euros}
      required: [order, amount]
    # The arguments come as JSON on standard input.
    command: '{ cat; echo; } >> refunds.jsonl && echo "The refund is on its way."'
    approval: true

agents:
  - id: support
    provider: ollama
    model: ${SUPPORT_MODEL:-llama3.2}
    system_prompt: |
      You answer the customers of a small shop, briefly and kindly.
      Refund an order only when the customer asks for that.
      Save lasting facts about the customer in your core memory.
    tools: [refund]
    memory:
      scope: "{{ input.customer }}"
      session: "{{ input.ticket | default('') }}"
      core:
        blocks:
          - {label: customer, description: Lasting facts about this customer, limit: 1000}
      consolidate: 1h
