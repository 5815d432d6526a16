# Each morning, sums up a repository's last day of commits in digest.md. It needs Ollama.
#
#   export REPO=/path/to/a/repository
#   lattice -C examples/scheduled-digest fire digest "Write the digest."    # once, now
#   lattice -C examples/scheduled-digest serve                              # each morning
schedules:
  - id: morning
    workflow: digest
    cron: "0 8 * * *"
    timezone: Europe/Berlin
    goal: Write the digest.
    # If the machine was off at eight, one digest is written when the daemon is back.
    catch_up: true

workflows:
  - {id: digest, entry_point: commits, timeout: 15m}

agents:
  - id: commits
    command: git -C "$REPO" log --since='24 hours ago' --no-merges --shortstat --format='%h %s'
    env: {REPO: "${REPO:-.}"}
    idempotent: true

  - id: writer
    depends_on: [commits]
    provider: ollama
    model: llama3.2
    prompt: |
      {{ goal }} Group these commits by theme in at most eight bullets, what users will notice first.

      {{ deps.commits or "There were no commits. Say just that." }}

  - {id: save, depends_on: [writer], command: [tee, digest.md], idempotent: true}
