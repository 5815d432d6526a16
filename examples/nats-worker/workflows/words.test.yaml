tests:
  - name: the worker's fields reach the report
    fire: words
    goal: To be or not to BE
    replies:
      lower: to be or not to be
      count: {json: {word: to, times: 2}}
      report: "to: 2 times"
    expect:
      unattended: true
      nodes:
        count: {prompt: to be or not to be}
        report: {command: "echo to: 2 times"}

  - name: an answer that lacks a field fails the run
    fire: words
    goal: To be
    replies: {lower: to be, count: {json: {word: to}}}
    expect: {error: OUTPUT_INVALID, nodes: {report: skipped}}
