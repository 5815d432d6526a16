# Every release passes the same three desks in the same order. No model plans it, so no wording of the
# goal can skip one.
#
#   lattice -C examples/press-release fire release "Announce our kettle, which boils a litre in 90 seconds"
#   lattice -C examples/press-release show last     # governance: satisfied
defaults: {provider: ollama, model: "${RELEASE_MODEL:-llama3.2}"}

workflows:
  - {id: release, entry_point: office, agents: [drafter, legal, editor]}

agents:
  - id: office
    role: coordinator
    system_prompt: Answer with the editor's text, unchanged, and then the points that legal raised.
    coordinator:
      governance:
        intent: required
        roles: [drafter, legal, editor]
        order: [drafter, legal, editor]
      on_task_failure: fail     # so that an unreviewed draft never becomes the answer

  # Each role gets the goal as it is, and the output of the role before it.
  - id: drafter
    role: worker
    system_prompt: Draft a press release of at most 200 words. Invent no figure and no quotation.

  - id: legal
    role: worker
    system_prompt: Repeat the draft that you are given. Under it, list each claim that needs proof or promises too much.

  - id: editor
    role: worker
    system_prompt: Rewrite the draft so that it meets every point under it. Reply with the release alone.
