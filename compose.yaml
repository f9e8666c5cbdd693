# Put a pgsilt.yaml beside this file. docs/install.md has the steps.
services:
  pgsilt:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 90s
    environment: [PGPASSWORD]
    ports: ["127.0.0.1:8344:8344"]
    volumes:
      - ./pgsilt.yaml:/var/lib/pgsilt/pgsilt.yaml:ro
      - archive:/var/lib/pgsilt

volumes:
  archive:
