# A stand-alone service on the host's port 5000. In this folder:
#   mkdir secrets && openssl rand -hex 32 > secrets/token
#   cp YOUR_KEY secrets/ssh_key && cp YOUR_KNOWN_HOSTS secrets/known_hosts
#   chmod 600 secrets/* && sudo chown 900 secrets/*
#   sudo install -d -o 900 /srv/workspaces
#   (edit config.yaml) docker compose up --detach
services:
  job-controller:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    user: controller
    init: true
    restart: unless-stopped
    command: [job-controller, serve, --host, 0.0.0.0, --token-file, /run/secrets/token]
    environment:
      JOB_CONTROLLER_CONFIG: /etc/job-controller.yaml
    # There is no TLS, so the port is for this host only.
    ports: ["127.0.0.1:5000:5000"]
    volumes:
      - ./config.yaml:/etc/job-controller.yaml:ro
      - state:/var/lib/job-controller
      # Clients name a workspace by its path, so it is the same on both sides.
      - /srv/workspaces:/srv/workspaces
    secrets: [token, ssh_key, known_hosts]

volumes:
  state:

secrets:
  token: {file: secrets/token}
  ssh_key: {file: secrets/ssh_key}
  known_hosts: {file: secrets/known_hosts}
