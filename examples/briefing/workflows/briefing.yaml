# Methods plan what they know, the model plans the rest, and `learn` turns its plan into one more method.
#
#   cd examples/briefing
#   lattice check                                             # lists what is left to the model
#   lattice fire briefing "brief me on tidal power"           # no planning call
#   lattice fire briefing "brief me on tidal power" --input '{"depth": "deep"}'   # the model plans one part
#
#   lattice fire briefing "Write a guide to heat pumps"            # no pattern matches: the model plans it all
#   lattice learn last > guide.yaml && mv guide.yaml methods/      # read it before you keep it
#   lattice fire briefing "Write a guide to cargo bikes"           # no planning call
defaults: {provider: ollama, model: "${BRIEFING_MODEL:-llama3.2}"}

workflows:
  - {id: briefing, entry_point: lead, agents: [researcher, skeptic], htn_methods_file: methods}

agents:
  - {id: lead, role: coordinator, system_prompt: You write one-page briefings for a busy reader.}

  - id: researcher
    role: worker
    description: Gathers the facts about a subject.
    system_prompt: Give the main facts, briefly. Say which you are unsure of.

  - id: skeptic
    role: worker
    description: Finds risks, costs and weak evidence.
    system_prompt: Name the risks, the costs and the weakest claims, briefly.
