# The cross-host experiment on two SSH hosts and one Postgres. The report lands in results/.
#
#     docker compose up --build --exit-code-from orchestrator
#     docker compose down --volumes
#
# Every key and password is made at start-up, and no port is published.

x-ssh: &ssh
  build:
    context: hosts
    args:
      BASE: ${RESUMEBENCH_IMAGE:-python:3.12-slim}
      NEEDS: openssh-server
  init: true

x-worker: &worker
  <<: *ssh
  volumes:
    - ./hosts/compose:/compose:ro
    - public-keys:/public-keys
  command: sh /compose/worker.sh
  healthcheck:
    test: python3 -c "import socket; socket.create_connection(('127.0.0.1', 22))"
    interval: 2s
    retries: 60

services:
  postgres:
    build:
      context: hosts
      args:
        BASE: ${RESUMEBENCH_IMAGE:-python:3.12-slim}
        NEEDS: postgresql
    init: true
    volumes:
      - ./hosts/compose:/compose:ro
      - database:/database
      - password:/password
    command: sh /compose/postgres.sh
    stop_signal: SIGINT
    healthcheck:
      test: /opt/postgresql/pg_isready --host 127.0.0.1 --username resumebench --dbname postgres
      interval: 2s
      retries: 60

  worker-a:
    <<: *worker
    hostname: worker-a

  worker-b:
    <<: *worker
    hostname: worker-b

  orchestrator:
    <<: *ssh
    depends_on:
      postgres: {condition: service_healthy}
      worker-a: {condition: service_healthy}
      worker-b: {condition: service_healthy}
    volumes:
      - .:/source:ro
      - ${RESUMEBENCH_RESULTS:-./results}:/results
      - public-keys:/public-keys
      - password:/password:ro
      - cache:/root/.cache
    # Passed at run time, so that none of them ends up in an image.
    environment:
      - PIP_INDEX_URL
      - PIP_EXTRA_INDEX_URL
      - UV_DEFAULT_INDEX
      - HTTP_PROXY
      - HTTPS_PROXY
      - NO_PROXY
      - http_proxy
      - https_proxy
      - no_proxy
    command: sh /source/hosts/compose/orchestrator.sh

volumes:
  cache:
  database:
  password:
  public-keys:
