# Three specialists look at each incident at once, and one brief goes to the pager. It needs Ollama.
#
#   export PAGER_URL=https://pager.example.com/lattice PAGER_SECRET=whsec_$(openssl rand -base64 32)
#   lattice -C examples/incident-response emit incident.reported \
#     '{"id": "INC-1", "summary": "Checkout times out since the 14:05 deploy; database CPU is at 95%"}'
defaults: {provider: ollama, model: llama3.2}

skills:
  - id: triage
    # An alert that repeats is triaged once.
    reacts_to: {event: incident.reported, key: input.id}
    agents: [platform, database, security]
    prompt: >-
      Begin with the incident's id. Give the likeliest cause in your own field, the evidence for it,
      and the first thing to check. If nothing points to your field, say so in one line.
    emits: [incident.triaged]

agents:
  - {id: platform, system_prompt: "You know deploys, capacity and networks."}
  - {id: database, system_prompt: "You know queries, locks and replication."}
  - {id: security, system_prompt: "You know abuse, leaked credentials and certificates."}

  - id: brief
    reacts_to: [incident.triaged]
    prompt: |
      Write five lines for the person on call: the incident's id, its likeliest cause, and what to do first.
      {% for field, finding in input.outputs | items %}
      ## {{ field }}
      {{ finding or "This specialist gave no answer." }}
      {% endfor %}
    emits: [incident.briefed]

webhooks:
  - {name: pager, url: "${PAGER_URL}", secret: "${PAGER_SECRET}", events: [incident.briefed]}
