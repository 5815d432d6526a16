# A daemon and NATS. Untested: it has never been run. See docs/install.md.
name: lattice

services:
  lattice:
    build: {context: .., dockerfile: deploy/Dockerfile}
    depends_on:
      nats: {condition: service_healthy}
    environment:
      LATTICE_TOKEN: ${LATTICE_TOKEN:?set it to a long random text}
      LATTICE_NATS: nats://nats:4222
      LATTICE_NATS_TOKEN: ${NATS_TOKEN:?set it to a long random text}
      OLLAMA_HOST: http://host.docker.internal:11434
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:7420:7420"]
    volumes:
      - ${PROJECT:?set it to the absolute path of the folder that holds workflows/}:/project
      - lattice:/data
    # Reaps what commands leave behind.
    init: true
    # Calls in flight get 30 s to finish.
    stop_grace_period: 45s
    restart: unless-stopped

  nats:
    image: nats:2.11-alpine
    # Whoever may publish may fire.
    command: [--config, /etc/lattice-nats.conf, --auth, "${NATS_TOKEN:?set it to a long random text}"]
    configs:
      - {source: nats, target: /etc/lattice-nats.conf}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      retries: 30
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data"]
    restart: unless-stopped

configs:
  nats:
    content: |
      http: 127.0.0.1:8222
      jetstream {
        store_dir: /data
        sync_interval: always
      }

volumes:
  lattice:
  nats:
