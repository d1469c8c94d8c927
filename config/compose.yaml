# PostgreSQL, RabbitMQ, two listeners and two workers on one host. It has not been run.
# See docs/it/several-machines.md.
# Put your PACS in cluster.toml, and LEDGER_PASSWORD and BROKER_PASSWORD in a file .env here. Then:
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
    - /etc/localtime:/etc/localtime:ro   # a scan's time seldom names its zone
  secrets: [ledger_password, broker_password]
  depends_on:
    ledger: {condition: service_healthy}
    broker: {condition: service_started}
  restart: unless-stopped
  stop_grace_period: 180s
  ulimits: {core: 0}   # a core dump would hold images in clear

x-worker: &worker
  <<: *hyoid
  healthcheck: {disable: true}   # `hyoid health` is about a listener
  cpu_shares: 256                # listeners go first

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

  broker:   # it holds nothing that needs keeping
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

  # For a GPU each, add `gpus: all`, and `--gpu, "0"` or `--gpu, "1"` to the command.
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
