# yaml-language-server: $schema=../lattice.schema.json
# Looks at the disk every minute while the daemon runs, and publishes an event when it is nearly full.
#
#   lattice fire monitor "Look now." --input '{"limit": 0}'
#   cat alerts.log
#   lattice serve

schedules:
  - {id: each-minute, workflow: monitor, every: 1m}

workflows:
  - id: monitor
    description: Warns when the disk is fuller than `limit` percent.
    entry_point: measure
    output: "The disk is {{ deps.measure }}% full."
    retain: 1d

agents:
  - id: measure
    command: df -P . | awk 'NR == 2 { print $5 + 0 }'
    idempotent: true

  - id: alarm
    depends_on: [measure]
    when: deps.measure | int >= input.limit | default(90)
    command: [echo, "The disk is {{ deps.measure }}% full."]
    idempotent: true
    emits: [disk.full]

  # The event starts a run of its own. Mail someone here instead.
  - id: log-alert
    reacts_to: [disk.full]
    command: [tee, -a, alerts.log]
