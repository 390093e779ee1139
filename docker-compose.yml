# Two replicas on Postgres, behind one port. Copy deploy/compose.env to .env, fill it in, and run `docker compose up`.
name: landfall

x-replica: &replica
  build:
    context: .
    dockerfile: deploy/Dockerfile
  command: [server]
  env_file: .env
  environment:
    ATLANTIS_DATABASE_URL: postgres://landfall:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/landfall
    ATLANTIS_ENCRYPTION_KEY: ${ATLANTIS_ENCRYPTION_KEY:?set it in .env}
    ATLANTIS_ATLANTIS_URL: ${ATLANTIS_ATLANTIS_URL:?set it in .env}
    ATLANTIS_DATA_DIR: /atlantis-data
    # Runs get the server's variables, and .env holds this one.
    POSTGRES_PASSWORD: ""
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  # A replica that is told to stop finishes its applies first.
  stop_grace_period: 2h
  read_only: true
  tmpfs:
    - /tmp:exec
    - /home/atlantis:uid=100,gid=1000
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  landfall-1:
    <<: *replica
    volumes: ["data-1:/atlantis-data"]

  landfall-2:
    <<: *replica
    volumes: ["data-2:/atlantis-data"]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: landfall
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=landfall]
      interval: 2s
      retries: 30
    restart: unless-stopped
    volumes: ["postgres:/var/lib/postgresql/data"]

  proxy:
    image: caddy:2
    ports: ["4141:4141"]
    configs:
      - source: proxy
        target: /etc/caddy/Caddyfile
    restart: unless-stopped

configs:
  proxy:
    content: |
      :4141 {
        reverse_proxy landfall-1:4141 landfall-2:4141 {
          health_uri /readyz
          health_interval 2s
          lb_try_duration 8s
        }
      }

volumes:
  data-1:
  data-2:
  postgres:
