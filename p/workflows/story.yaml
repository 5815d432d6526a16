agents:
  - {id: chief, role: coordinator, system_prompt: You run a news desk., coordinator: {mode: team}}
  - {id: reporter, role: worker, tools: [web_search]}
  - {id: analyst, role: worker, description: Checks figures.}
  - {id: editor, role: worker, token_budget: {per_execution: 20000}}
  - {id: headline, depends_on: [chief], prompt: "Write a headline for: {{ deps.chief }}"}
  - {id: length, depends_on: [chief], command: [wc, -w], idempotent: true}
defaults: {provider: ollama, model: smol}
workflows:
  - id: story
    entry_point: chief
    agents: [reporter, analyst, editor]
    # htn_methods_file: ./methods/story.yaml
