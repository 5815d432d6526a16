# A team that writes files in workspace/, but only by a plan that a rule and then a person have passed.
#
#   cd examples/approved-plan
#   lattice fire handbook "Write a handbook for on-call engineers"    # waits, with exit status 3
#   lattice show last                                                 # the plan, and who would do what
#   lattice approve last                                              # or: reject last --answer WHY
#
# To change the plan first:
#
#   lattice plan handbook "Write a handbook for new starters" > plan.json
#   $EDITOR plan.json
#   lattice fire handbook "Write a handbook for new starters" --plan plan.json
#
# The hook needs jq.
defaults: {provider: ollama, model: "${HANDBOOK_MODEL:-llama3.2}"}

workflows:
  - {id: handbook, entry_point: lead, agents: [outliner, author]}

agents:
  - id: lead
    role: coordinator
    coordinator:
      instructions: Each task that writes a file names it, and no two name the same one.
      approve_plan: true
      reveal_context: true

  - {id: outliner, role: worker, description: Decides what a document must cover.}
  - {id: author, role: worker, description: Writes a page and saves it as Markdown., tools: [write_file]}

hooks:
  - id: few-files
    on: plan_ready
    command:
      - jq
      - |
        [.plan.tasks[] | select(.assignee == "author" or (.tools | index("write_file")))] | length
        | if . <= 3 then {action: "allow"} else {action: "deny", reason: "\(.) tasks could write files; the most is 3"} end
