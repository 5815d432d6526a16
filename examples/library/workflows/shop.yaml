providers:
  local: {plugin: rules}

tools:
  - id: refund
    description: Pays an amount back to the customer.
    plugin: refund
    parameters:
      type: object
      properties: {amount: {type: integer}}
      required: [amount]

hooks:
  - {id: large-refunds, on: before_tool, tools: [refund], plugin: limit}

agents:
  - {id: clerk, provider: local, model: clerk-1, tools: [refund]}
