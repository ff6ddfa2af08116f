# docker compose up --build --wait
# docker compose run --rm cli policy apply policies/acme.yaml
# docs/compose.md explains the services and variables.
name: skillcell

x-confined: &confined
  user: "10001:10001"
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  logging:
    driver: json-file
    options: {max-size: 50m, max-file: "2"}

x-skillcell: &skillcell
  <<: *confined
  image: ${SKILLCELL_IMAGE:-skillcell:local}
  # The provision service builds it.
  pull_policy: never
  tmpfs: [/tmp]

# The id of the socket's group differs from host to host, so root joins it and steps down.
x-holds-socket: &holds-socket
  user: "0:0"
  cap_add: [SETUID, SETGID]
  entrypoint:
    - sh
    - -c
    - exec setpriv --reuid=10001 --regid=10001 --groups="$$(stat -c %g /var/run/docker.sock)" "$$@"
    - as-skillcell

x-socket: &socket
  type: bind
  source: ${SKILLCELL_DOCKER_SOCKET:-/var/run/docker.sock}
  target: /var/run/docker.sock

x-addresses: &addresses
  SKILLCELL_REDIS_URL: redis://redis:6379
  SKILLCELL_REGISTRY_URL: http://registry:5000
  # The host's engine pulls and pushes, and it does not know the names of this network.
  SKILLCELL_REGISTRY_PUBLIC_URL: http://127.0.0.1:${SKILLCELL_REGISTRY_PORT:-8751}
  SKILLCELL_REGISTRY_TOKEN_URL: http://dispatcher:8750/v1/registry/token

x-operator: &operator
  entrypoint:
    - sh
    - -c
    - &as-operator SKILLCELL_TOKEN="$${SKILLCELL_TOKEN-$$(cat /state/operator/token)}" exec skillcell "$$@"
    - skillcell
  environment: &operator-addresses
    SKILLCELL_URL: http://dispatcher:8750
    SKILLCELL_REGISTRY_URL: http://registry:5000

x-check: &check
  interval: 3s
  timeout: 10s
  retries: 5
  start_period: 60s

x-provisioned: &provisioned
  provision: {condition: service_completed_successfully}

services:
  # Makes keys and passwords on the first start. No other service sees more than one volume of secrets.
  provision:
    <<: *skillcell
    build:
      context: .
      args:
        PYTHON_IMAGE: &python ${SKILLCELL_PYTHON_IMAGE:-python:3.11-slim}
    command: [skillcell, provision]
    network_mode: none
    volumes:
      - dispatcher:/state/dispatcher
      - worker:/state/worker
      - redis:/state/redis
      - registry:/state/registry
      - operator:/state/operator

  redis:
    <<: *confined
    image: ${SKILLCELL_REDIS_IMAGE:-redis:7.2}
    entrypoint: [sh, -c, umask 077 && exec redis-server /state/redis.conf]
    restart: unless-stopped
    depends_on: *provisioned
    networks: [queue]
    volumes: ["redis:/state"]
    healthcheck:
      <<: *check
      test: REDISCLI_AUTH=$$(sed -n 's/^requirepass //p' /state/redis.conf) redis-cli ping | grep -q PONG

  registry:
    <<: *confined
    image: ${SKILLCELL_REGISTRY_IMAGE:-registry:2}
    entrypoint: [sh, -c, umask 077 && exec registry serve /state/config.yml]
    restart: unless-stopped
    depends_on: *provisioned
    environment:
      REGISTRY_AUTH_TOKEN_REALM: http://127.0.0.1:${SKILLCELL_PORT:-8750}/v1/registry/token
    ports: ["127.0.0.1:${SKILLCELL_REGISTRY_PORT:-8751}:5000"]
    volumes: ["registry:/state"]
    healthcheck:
      <<: *check
      test: http_proxy= wget -q -O /dev/null http://127.0.0.1:5000/

  dispatcher:
    <<: *skillcell
    command: [skillcell-dispatcher, /state/dispatcher]
    restart: unless-stopped
    depends_on:
      redis: {condition: service_healthy}
      registry: {condition: service_healthy}
    environment:
      <<: *addresses
      SKILLCELL_HOST: 0.0.0.0
      # Where `skillcell model fetch` puts the search model.
      HF_HOME: /state/dispatcher/models
    networks: [default, queue]
    ports: ["127.0.0.1:${SKILLCELL_PORTS:-${SKILLCELL_PORT:-8750}}:8750"]
    volumes: ["dispatcher:/state/dispatcher", "files:/state/files"]
    healthcheck:
      <<: *check
      test:
        - CMD
        - python3
        - -Sc
        - &get |
          import http.client, sys
          connection = http.client.HTTPConnection(sys.argv[1], 8750)
          connection.request("GET", sys.argv[2])
          sys.exit(connection.getresponse().status != 200)
        - 127.0.0.1
        - /healthz

  # Pushes the image that skills are built on, unless the registry has one.
  bootstrap:
    <<: [*holds-socket, *skillcell]
    environment:
      <<: *operator-addresses
      HOME: /tmp
    command: [sh, -c, *as-operator, skillcell, bootstrap, *python]
    depends_on:
      dispatcher: {condition: service_healthy}
    volumes: ["operator:/state/operator:ro", *socket]

  worker:
    <<: [*holds-socket, *skillcell]
    command: [skillcell-worker, /state/worker]
    restart: unless-stopped
    # It finishes the calls that it holds.
    stop_grace_period: 45s
    depends_on:
      bootstrap: {condition: service_completed_successfully}
    environment:
      <<: *addresses
      HOME: /tmp
    networks: [default, queue]
    volumes: ["worker:/state/worker", "files:/state/files", *socket]
    healthcheck:
      <<: *check
      test: [CMD, python3, -Sc, *get, dispatcher, /readyz]

  cli:
    <<: [*operator, *skillcell]
    profiles: [cli]
    working_dir: /project
    volumes:
      - operator:/state/operator:ro
      - cache:/home/skillcell/.cache
      - ${SKILLCELL_PROJECT:-.}:/project:ro

networks:
  queue: {internal: true}

volumes:
  dispatcher:
  worker:
  redis:
  registry:
  operator:
  cache:
  files:
