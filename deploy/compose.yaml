# These are the central services, all on TLS. Before starting them, run: vkfarm secrets deploy --host NAME
# They use the host's network, since ports that Docker publishes bypass the host's firewall.
name: vkfarm

x-vkfarm: &vkfarm
  image: vkfarm
  build: { context: .., dockerfile: deploy/Dockerfile, target: central }
  restart: unless-stopped
  network_mode: host
  init: true
  cap_drop: [ALL]
  secrets: [ca.pem, server.pem, server.key]

x-tls: &tls
  VKFARM_TLS_CERT: /run/secrets/server.pem
  VKFARM_TLS_KEY: /run/secrets/server.key
  VKFARM_CA: /run/secrets/ca.pem
  VKFARM_URL: https://127.0.0.1:8700
  VKFARM_DASHBOARD_URL: https://${VKFARM_PUBLIC_HOST:?run vkfarm secrets first}:8501

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    network_mode: host
    # Postgres takes only a key that it alone can read.
    entrypoint:
      - sh
      - -c
      - install -o postgres -m 600 /run/secrets/server.key /run/server.key && exec docker-entrypoint.sh "$$@"
      - entrypoint
    command:
      - postgres
      - --listen_addresses=*
      - --max_connections=${POSTGRES_CONNECTIONS:-200}
      - --hba_file=/run/pg_hba.conf
      - --ssl=on
      - --ssl_cert_file=/run/secrets/server.pem
      - --ssl_key_file=/run/server.key
    environment:
      POSTGRES_USER: vkfarm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run vkfarm secrets first}
    configs: [{ source: pg_hba.conf, target: /run/pg_hba.conf }]
    secrets: [server.pem, server.key]
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256m
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 3s
      retries: 40

  redis:
    image: redis:8
    restart: unless-stopped
    network_mode: host
    command: [redis-server, /run/redis.conf]
    configs: [{ source: redis.conf, target: /run/redis.conf }]
    secrets: [server.pem, server.key]

  coordinator:
    <<: *vkfarm
    command: [coordinator, --host, 0.0.0.0]
    env_file: [{ path: github.env, required: false }]
    environment:
      <<: *tls
      VKFARM_DATABASE_URL: postgresql://vkfarm:${POSTGRES_PASSWORD}@127.0.0.1:5432/vkfarm?sslmode=verify-full&sslrootcert=/run/secrets/ca.pem
      VKFARM_REDIS_URL: rediss://:${REDIS_PASSWORD}@127.0.0.1:6379/0?ssl_ca_certs=/run/secrets/ca.pem
      VKFARM_TOKEN: ${VKFARM_TOKEN:?run vkfarm secrets first}
      VKFARM_READER_PASSWORD: ${VKFARM_READER_PASSWORD:?run vkfarm secrets first}
      VKFARM_PUBLIC_HOST: ${VKFARM_PUBLIC_HOST}
    volumes: ["coordinator:/var/lib/vkfarm"]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_started }
    healthcheck:
      test: [CMD, vkfarm, device, list]
      interval: 5m
      start_period: 2m
      start_interval: 3s

  dashboard:
    <<: *vkfarm
    command: [dashboard, --host, 0.0.0.0]
    environment:
      <<: *tls
      VKFARM_DATABASE_URL: postgresql://vkfarm_reader:${VKFARM_READER_PASSWORD}@127.0.0.1:5432/vkfarm?sslmode=verify-full&sslrootcert=/run/secrets/ca.pem
      VKFARM_DASHBOARD_PASSWORD: ${VKFARM_DASHBOARD_PASSWORD:?run vkfarm secrets first}
    depends_on:
      coordinator: { condition: service_healthy }

configs:
  pg_hba.conf:
    content: |
      local all all trust
      hostssl all all all scram-sha-256
  # Redis keeps nothing on disk: the coordinator puts back its messages and its users.
  redis.conf:
    content: |
      port 0
      tls-port 6379
      tls-cert-file /run/secrets/server.pem
      tls-key-file /run/secrets/server.key
      tls-auth-clients no
      requirepass ${REDIS_PASSWORD:?run vkfarm secrets first}
      maxmemory-policy noeviction
      save ""

secrets:
  ca.pem: { file: tls/ca.pem }
  server.pem: { file: tls/server.pem }
  server.key: { file: tls/server.key }

volumes:
  postgres:
  coordinator:
