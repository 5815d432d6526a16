# A node that runs in Python, on any machine that reaches the NATS server.
#
#   pip install -r requirements.txt
#   nats-server -js -a 127.0.0.1 &
#   lattice serve --nats nats://127.0.0.1:4222 &
#   python worker.py &
#   lattice fire words "to be or not to be"
agents:
  - {id: lower, command: [tr, A-Z, a-z], idempotent: true}
  - id: count
    provider: nats
    depends_on: [lower]
    idempotent: true
    call_timeout: 30s
    output_schema: {type: object, required: [word, times]}
  - id: report
    depends_on: [count]
    command: [echo, "{{ deps.count.word }}: {{ deps.count.times }} times"]
    idempotent: true
workflows:
  - {id: words, entry_point: lower}
