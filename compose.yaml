# docs/deployment.md says how to start this.
services:
  verdict:
    build: .
    ports: ["8000:8000"]
    # Webhooks, VERDICT_PUBLIC_URL and the judges' keys go here too.
    env_file:
      - path: .env
        required: false
    environment:
      VERDICT_STORAGE: postgresql://verdict@postgres/verdict
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: verdict
      POSTGRES_PASSWORD: *password
    volumes: ["postgres:/var/lib/postgresql/data"]
    # Parallel queries need more than Docker's 64 MB.
    shm_size: 256mb
    healthcheck:
      # Over TCP, since the image first runs a temporary server on its socket.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "verdict"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
