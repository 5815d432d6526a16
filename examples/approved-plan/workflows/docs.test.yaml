x-plan: &plan
  plan:
    - {title: Outline, description: Outline the page., assignee: outliner}
    - {title: Page, description: Write leave.md., assignee: author, depends_on: [Outline]}

tests:
  - name: an approved plan is carried out
    fire: handbook
    goal: Write the page on leave.
    replies:
      lead: [*plan, The page is in leave.md.]
      outliner: Who may ask, and how.
      author:
        - {tool: write_file, arguments: {path: leave.md, content: "# Leave"}, result: Written.}
        - Saved as leave.md.
    decisions: {lead: approve}
    expect:
      output: The page is in leave.md.
      nodes:
        Page: {prompt: {contains: Who may ask}}

  - name: a rejected plan starts no task
    fire: handbook
    goal: Write the page on leave.
    replies: {lead: *plan}
    decisions: {lead: reject}
    expect: {error: PLAN_REJECTED, model_calls: 1}

  - name: a plan that the hook denies reaches nobody
    fire: handbook
    goal: Write the page on leave.
    replies: {lead: *plan}
    hooks:
      few-files: {action: deny, reason: too many files}
    expect:
      error: {contains: [PLAN_REJECTED, too many files]}
