tests:
  - name: a quiet day is said to be one
    fire: digest
    goal: Write the digest.
    replies: {commits: "", writer: There were no commits., save: There were no commits.}
    expect:
      unattended: true
      nodes:
        writer: {prompt: {contains: There were no commits. Say just that.}}

  - name: a model that hangs does not hold the schedule up for ever
    fire: digest
    goal: Write the digest.
    replies:
      commits: 1a2b3c4 Add the basket
      writer: {text: Too late., after: 1h, always: true}
    expect: {error: TIMEOUT, elapsed: 15m}
