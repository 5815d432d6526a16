tests:
  - name: the scribe saves what the reviewer found
    fire: review
    goal: Review the basket.
    replies:
      reviewer:
        - {tool: read_file, arguments: {path: basket.js}, result: "for (let i = 0; i <= items.length; i++)"}
        - "basket.js:3 reads past the end."
      scribe:
        - {tool: write_file, arguments: {path: review.md, content: "basket.js:3 reads past the end."}, result: Written.}
        - It reads past the end.
    expect:
      nodes:
        reviewer: {conversation: {contains: items.length}}
        scribe: {prompt: {contains: "basket.js:3"}, conversation: {contains: Written.}}

  - name: the reviewer cannot write
    fire: review
    goal: Fix the basket.
    replies:
      reviewer: [{tool: write_file, arguments: {path: basket.js, content: ""}}, I may only read.]
      scribe: There is no finding.
    expect:
      nodes:
        reviewer: {conversation: {contains: there is no tool `write_file`}}
