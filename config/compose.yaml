# Runs PostgreSQL, RabbitMQ, two listeners and two workers on one host. This file has never been
# run. See docs/it/several-machines.md.
# Enter your PACS in cluster.toml. In a file named .env in this folder, set LEDGER_PASSWORD (for the
# database) and BROKER_PASSWORD (for RabbitMQ). Then run:
#   docker compose run --rm listener-1 init /node
#   docker compose up --detach
name: hyoid

x-hyoid: &hyoid
  build:
    context: ..
    # args: {TORCH_INDEX: "https://pypi.org/simple"}   # for CUDA
  volumes:
    - node:/node
    - ./cluster.toml:/node/hyoid.toml:ro
    - /etc/localtime:/etc/localtime:ro   # most scans do not state their time zone
  secrets: [ledger_password, broker_password]
  depends_on:
    ledger: {condition: service_healthy}
    broker: {condition: service_started}
  restart: unless-stopped
  stop_grace_period: 180s
  ulimits: {core: 0}   # a core dump would hold unencrypted images

x-worker: &worker
  <<: *hyoid
  healthcheck: {disable: true}   # `hyoid health` checks only a listener
  cpu_shares: 256                # gives the listeners priority

services:
  ledger:
    image: postgres:15
    environment:
      POSTGRES_USER: hyoid
      POSTGRES_PASSWORD_FILE: /run/secrets/ledger_password
    secrets: [ledger_password]
    volumes: [ledger:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hyoid]
      interval: 5s
    restart: unless-stopped

  broker:   # has no volume, because its messages do not need to be kept
    image: rabbitmq:3.13
    environment:
      RABBITMQ_DEFAULT_USER: hyoid
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:?put it in .env}
    restart: unless-stopped

  listener-1:
    <<: *hyoid
    ports: ["11112:11112", "127.0.0.1:8642:8642"]

  listener-2:
    <<: *hyoid
    ports: ["11113:11112", "127.0.0.1:8643:8642"]

  # To give each worker a GPU, add `gpus: all`, and add `--gpu, "0"` or `--gpu, "1"` to its command.
  worker-1:
    <<: *worker
    command: [worker]

  worker-2:
    <<: *worker
    command: [worker]

volumes:
  node:
  ledger:

secrets:
  ledger_password: {environment: LEDGER_PASSWORD}
  broker_password: {environment: BROKER_PASSWORD}
