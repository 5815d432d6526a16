# Reviews each pull request and posts the review as a comment. It needs Ollama, and `gh` signed in.
#
#   export GITHUB_WEBHOOK_SECRET=$(openssl rand -hex 32)
#   lattice -C examples/github-review serve
#
# In the repository's settings, add a webhook for pull requests with that secret. Its address is
# https://HOST/hooks/github, where HOST is a proxy or tunnel to 127.0.0.1:7420.
webhooks:
  - {name: github, verify: github, secret: "${GITHUB_WEBHOOK_SECRET}"}

workflows:
  - id: review
    entry_point: diff
    reacts_to:
      event: github.pull_request
      when: input.action in ['opened', 'synchronize', 'ready_for_review'] and not input.pull_request.draft
      # One review for each commit.
      key: input.pull_request.html_url ~ '@' ~ input.pull_request.head.sha
    max_concurrent_runs: 2

agents:
  - id: diff
    command: [gh, pr, diff, "{{ input.pull_request.html_url }}"]
    idempotent: true

  # Anyone can write a pull request, so the model that reads it has no tools.
  - id: reviewer
    depends_on: [diff]
    provider: ollama
    model: llama3.2
    system_prompt: You review code. List real defects, the worst first, each with its file and a fix. Leave style alone.
    prompt: "# {{ input.pull_request.title }}\n\n{{ deps.diff }}"

  # A comment is a side effect: if a crash cuts it off, a person is asked before it is posted again.
  - id: comment
    depends_on: [reviewer]
    command: [gh, pr, comment, "{{ input.pull_request.html_url }}", --body-file, "-"]
