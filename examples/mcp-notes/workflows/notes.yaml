# An agent on an MCP server, which Lattice starts when a step needs it.
#
#   cd examples/mcp-notes
#   python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
#   lattice fire secretary "Note that Ada likes oolong"
#   lattice fire librarian "What does Ada like?"
mcp_servers:
  - name: notes
    command: ${NOTES_PYTHON:-.venv/bin/python}
    args: [notes_server.py]

agents:
  - id: secretary
    provider: ollama
    model: ${NOTES_MODEL:-llama3.2}
    tools: [notes] # all of the server's tools
    system_prompt: You keep the user's notes. Save what you are told, under a short title.

  - id: librarian
    provider: ollama
    model: ${NOTES_MODEL:-llama3.2}
    tools: [notes.search] # only this one
    system_prompt: Answer from the user's notes. Search them for one word at a time.
