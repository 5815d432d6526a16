# yaml-language-server: $schema=../lattice.schema.json
# A model that reads the files in workspace/, and nothing outside it. OLLAMA_MODEL names another model.
#
#   ollama pull llama3.2
#   lattice doctor
#   lattice fire assistant "Read notes.md. Where is the spare key?"

workflows:
  - id: assistant
    description: Answers a question from the files in workspace/.
    entry_point: librarian
    budget: {tokens: 50000}

agents:
  - id: librarian
    provider: ollama
    model: ${OLLAMA_MODEL:-llama3.2}
    system_prompt: Answer from the user's files. Read them with your tools before you answer.
    # `tool_preset: readwrite` lets it write them too.
    tools: [read_file, list_dir, grep]
    max_turns: 8
