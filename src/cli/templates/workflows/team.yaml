# yaml-language-server: $schema=../lattice.schema.json
# A coordinator breaks the goal into tasks, gives them to workers and writes one answer. methods/team.yaml plans
# the first goal below with no model call, and the model plans any other. OLLAMA_MODEL names another model.
#
#   ollama pull llama3.2
#   lattice doctor
#   lattice fire team "compare trains with planes"
#   lattice plan team "Organize a picnic for twenty people."

defaults:
  provider: ollama
  model: ${OLLAMA_MODEL:-llama3.2}

workflows:
  - id: team
    description: Answers a question with a small team.
    entry_point: chief
    agents: [finder, adviser]
    htn_methods_file: methods/team.yaml
    budget: {tokens: 100000}

agents:
  - id: chief
    role: coordinator
    coordinator:
      instructions: Prefer three tasks or fewer, and keep the answer short.

  - id: finder
    role: worker
    description: Gathers the facts about a subject.
    system_prompt: Give at most three short facts.

  - id: adviser
    role: worker
    description: Weighs facts and gives advice.
    system_prompt: Give your advice in at most three sentences.
