# A whole installation on one machine, with the agent serving the check API:
#   SPILLWAY_ADMIN_TOKEN=$(openssl rand -hex 24) docker compose up --build
# etcd and Redis have no passwords here, so every port is on loopback.
name: spillway

# No image name here: two builds that export the same one can collide.
x-spillway: &spillway
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  read_only: true

services:
  etcd:
    image: quay.io/coreos/etcd:v3.6.5
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --enable-grpc-gateway=false
      - --auto-compaction-retention=1h
    ports: ["127.0.0.1:2379:2379"]
    volumes: ["etcd:/data"]
    healthcheck: {test: [CMD, etcdctl, endpoint, health], interval: 2s, retries: 30}

  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]

  controlplane:
    <<: *spillway
    command: [controlplane, --listen, "0.0.0.0:8080", --advertise, "http://controlplane:8080", --etcd, "etcd:2379"]
    environment:
      SPILLWAY_ADMIN_TOKEN: ${SPILLWAY_ADMIN_TOKEN:?set it to a long random string}
    ports: ["127.0.0.1:8080:8080"]
    depends_on: {etcd: {condition: service_healthy}}

  agent:
    <<: *spillway
    # Add --upstream URL to make it a reverse proxy.
    command: [agent, --service, shop, --listen, "0.0.0.0:8081", --admin-listen, "0.0.0.0:9464", --etcd, "etcd:2379", --redis, "redis://redis:6379"]
    ports: ["127.0.0.1:8081:8081"]
    volumes: ["agent:/data"]
    # Compose would kill it after 10 s, and a drain may take 25.
    stop_grace_period: 30s
    depends_on: [etcd, redis]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["../prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${SPILLWAY_ADMIN_TOKEN}
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/spillway.yaml:ro
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/spillway.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/spillway.json:ro

volumes: {etcd: {}, redis: {}, agent: {}}
