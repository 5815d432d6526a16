# How the `history` coordinator of workflows/repo-report.yaml breaks its goal down, with no model.
methods:
  - task: history
    goal: "history of {folder}"
    subtasks:
      - task: from-log
        with: {folder: "{{ folder }}", title: Latest commits, format: "  %as  %s", digest: head -n 5}
      - task: from-log
        with: {folder: "{{ folder }}", title: Commits by author, format: "%aN", digest: sort | uniq -c | sort -rn | head -n 5}
      - task: from-log
        with: {folder: "{{ folder }}", title: Commits by month, format: "%as", digest: cut -c 1-7 | sort -r | uniq -c | head -n 6}

  # The folder comes from the goal, so it is passed as an argument and never becomes shell code.
  - task: from-log
    subtasks:
      - title: "{{ title }}"
        idempotent: true
        command:
          - sh
          - -c
          - git -C "$1" log --format="$2" -- . 2>/dev/null | {{ digest }} | grep . || echo "There is no git history."
          - sh
          - "{{ folder }}"
          - "{{ format }}"
