# Reviews the code in workspace/, and saves the review as reviews/review.md.
# The agent that reads the code can write nothing, and the one that writes cannot reach the code.
#
#   lattice -C examples/code-review fire review "Look for bugs"
#   REVIEW_MODEL=qwen3 lattice -C examples/code-review fire review "Check the error handling"
#
# To review code of your own, give the reviewer `cwd: /path/to/it`.
workflows:
  - {id: review, entry_point: reviewer}

agents:
  - id: reviewer
    provider: ollama
    model: ${REVIEW_MODEL:-llama3.2}
    tool_preset: readonly
    max_turns: 30
    system_prompt: |
      You review code. List the files, then read those that bear on the request.
      Report each fault with its file and line, what goes wrong, and the fix. Put the worst first.
      Report only what you have read. If you find nothing, say so.

  - id: scribe
    depends_on: [reviewer]
    provider: ollama
    model: ${REVIEW_MODEL:-llama3.2}
    tools: [write_file]
    cwd: reviews
    system_prompt: Save the review, unchanged, as review.md. Then answer with its worst finding.
