# One address for every request. A simple one goes straight to the worker whose capabilities fit it,
# and only a larger one pays for a plan and a synthesis.
#
#   ollama pull llama3.2 && ollama pull llama3.2:1b && ollama pull qwen3
#   lattice -C examples/front-desk fire desk "Write a SQL query for the ten newest orders"
#   lattice -C examples/front-desk fire desk "Translate 'out of stock' into French"
#   lattice -C examples/front-desk fire desk "First design a table for refunds, then write its help page"
#   lattice -C examples/front-desk show last     # the route, and why it was taken
defaults: {provider: ollama, model: "${DESK_MODEL:-llama3.2}"}

workflows:
  - {id: desk, entry_point: dispatcher, agents: [database, translator, writer]}

agents:
  - id: dispatcher
    role: coordinator
    coordinator:
      # A goal that reads as simple gets a second look from a small model.
      routing: {strategy: hybrid, model: "${DESK_SMALL_MODEL:-llama3.2:1b}", timeout: 20s}
      # The larger model plans and writes the answer. The workers keep the default.
      model_routing:
        - {match: {phase: coordinator}, model: "${DESK_LARGE_MODEL:-qwen3}"}
        - {match: {phase: synthesis}, model: "${DESK_LARGE_MODEL:-qwen3}"}

  - id: database
    role: worker
    capabilities: [sql, query, table, index]
    system_prompt: You write PostgreSQL. Give the statement, and say what you assumed about the schema.

  - id: translator
    role: worker
    capabilities: [translate, french, german, spanish]
    system_prompt: You translate for an online shop. Reply with the translation alone.

  - id: writer
    role: worker
    capabilities: [email, help page, announcement]
    system_prompt: You write short, plain text for customers.
