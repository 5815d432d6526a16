# A research team on a local Ollama:
#
#   ollama pull llama3.2
#   lattice fire research "How do heat pumps cope with cold climates?"
#   lattice fire research-by-method "compare heat pumps with gas boilers"
#
# In `research` the model plans. In `research-by-method`, methods/research.yaml does.
# For sources from the web, give `researcher` `tools: [web_search]`, and add a section such as
#
#   web_search: {provider: searxng, base_url: "http://127.0.0.1:8888"}

defaults:
  provider: ollama
  model: ${RESEARCH_MODEL:-llama3.2}

agents:
  - id: lead
    role: coordinator
    system_prompt: You lead a small research team.
    coordinator:
      mode: team
      instructions: Prefer three tasks or fewer.

  - id: researcher
    role: worker
    description: Gathers the facts about a subject.
    system_prompt: List the main facts about the subject, briefly. Say which you are unsure of.

  - id: skeptic
    role: worker
    description: Finds risks, costs and weak evidence.
    system_prompt: Name the risks, the costs and the weakest claims, briefly.

  - id: writer
    role: worker
    description: Weighs findings and writes conclusions.
    system_prompt: Write one clear paragraph for a busy reader.

workflows:
  - id: research
    description: The model breaks the question down, and the tasks are auctioned.
    entry_point: lead
    agents: [researcher, skeptic, writer]
    budget: {tokens: 200000}

  - id: research-by-method
    description: Methods plan the kinds of goal that they know, and the model plans the rest.
    entry_point: lead
    agents: [researcher, skeptic, writer]
    htn_methods_file: methods/research.yaml
    budget: {tokens: 200000}
