# yaml-language-server: $schema=../lattice.schema.json
# A draft, two critics at once, a revision, and your word before it is saved. OLLAMA_MODEL names another model.
#
#   ollama pull llama3.2
#   lattice doctor
#   lattice fire review "Tell the office that the lift is out of order until Friday."

defaults:
  provider: ollama
  model: ${OLLAMA_MODEL:-llama3.2}

workflows:
  - id: review
    description: Writes a short notice, and saves it as notice.md once you approve.
    entry_point: draft
    budget: {tokens: 50000}

agents:
  - id: draft
    prompt: "Write a notice of at most three sentences. {{ goal }}"

  - id: clarity
    depends_on: [draft]
    prompt: "In one sentence, say how this could be clearer: {{ deps.draft }}"

  - id: tone
    depends_on: [draft]
    prompt: "In one sentence, say how this could be friendlier: {{ deps.draft }}"

  - id: revise
    depends_on: [draft, clarity, tone]
    prompt: |
      Rewrite the notice in at most three sentences, following the advice. Give only the new notice.

      Notice: {{ deps.draft }}
      Advice: {{ deps.clarity }} {{ deps.tone }}

  - id: publish
    depends_on: [revise]
    approval: true
    command: [tee, notice.md]
    idempotent: true
