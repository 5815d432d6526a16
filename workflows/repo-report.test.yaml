tests:
  - name: the report holds each part, and says which is empty
    fire: repo-report
    goal: report on ~/shop
    replies:
      folder: "/srv/shop\n"
      files: "2048\tmain.rs\n"
      languages: "       2.0 KiB      1 files  .rs\n"
      largest: "       2.0 KiB  main.rs\n"
      notes: ""
      Latest commits: "  2026-03-01  Add the basket\n"
      Commits by author: "      1 dev\n"
      Commits by month: "      1 2026-03\n"
    expect:
      output: {contains: [1 files  .rs, There are none., Add the basket]}
      unattended: true
      nodes:
        history: {route: htn, tasks: [Latest commits, Commits by author, Commits by month]}
        Latest commits: {command: {contains: /srv/shop}}

  - name: a missing folder stops everything else
    fire: repo-report
    goal: report on nowhere
    replies:
      folder: {error: there is no folder 'nowhere'}
    expect:
      error: COMMAND_FAILED
      nodes: {files: skipped, history: skipped}
