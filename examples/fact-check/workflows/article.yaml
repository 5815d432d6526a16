# Judges check the team's key results and the final summary. If a task fails or is rejected, a replanner
# may hand it to another worker or put a narrower one in its place.
#
#   lattice -C examples/fact-check fire article "Explain how vaccines are tested before approval"
#   lattice -C examples/fact-check show last     # each verdict, and any repair
defaults: {provider: ollama, model: "${ARTICLE_MODEL:-llama3.2}"}

workflows:
  - {id: article, entry_point: chief, agents: [reporter, specialist], budget: {model_calls: 80}}

agents:
  - id: chief
    role: coordinator
    coordinator:
      mode: team
      instructions: Set "verify" to true on each task that states facts or figures.
      judges: [accuracy, logic]
      recovery: {replanner: fixer, max_revisions: 2, max_added_tasks: 4}

  - {id: reporter, role: worker, description: Explains a subject in plain words.}
  - {id: specialist, role: worker, description: Gives technical detail and says what is uncertain.}

  # Both judges must accept this node's answer. It may revise twice.
  - id: summary
    depends_on: [chief]
    prompt: "Sum this up in three sentences, and add nothing:\n\n{{ deps.chief }}"
    verify: {judges: [accuracy, logic], mode: lens, quorum: 2, max_rounds: 3}

  - {id: accuracy, role: worker, system_prompt: "You check names, dates and figures."}
  - {id: logic, role: worker, system_prompt: You check that each conclusion follows from what is said.}
  - id: fixer
    role: worker
    system_prompt: Prefer giving a failed task to another worker. If it asked too much, replace it with a narrower one.
