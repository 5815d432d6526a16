# yaml-language-server: $schema=../lattice.schema.json
tests:
  - name: a full disk raises the event
    fire: monitor
    goal: Look now.
    replies: {measure: "95", alarm: The disk is 95% full.}
    expect: {emits: [disk.full]}

  - name: a disk with room raises nothing
    fire: monitor
    goal: Look now.
    replies: {measure: "40"}
    expect: {output: The disk is 40% full., emits: [], nodes: {alarm: skipped}}
