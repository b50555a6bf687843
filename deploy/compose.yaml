# A pool's server with its monitoring, on Linux:
#
#   LULL_HOST=pool.example.org GRAFANA_PASSWORD=... docker compose up --detach
#
# All use the host's network, so the files beside this one serve with or without containers.
# Only Lull's two TLS ports listen beyond loopback.
name: lull

x-service: &service
  network_mode: host
  restart: unless-stopped

x-lull: &lull
  <<: *service
  build:
    context: ..
    dockerfile: deploy/compose/Dockerfile
  init: true
  ulimits:
    nofile: 65536

services:
  # Redis is in here too: Lull starts it, sets its ACLs and renews its certificate.
  lull:
    <<: *lull
    stop_grace_period: 1m
    depends_on: [web]
    environment:
      LULL_HOST: ${LULL_HOST:?give the name by which desktops reach this machine}
      LULL_WEB_SOCKET: /var/lib/lull-web/socket
    volumes:
      - pool:/var/lib/lull
      - scrape:/var/lib/lull-scrape
      - web:/var/lib/lull-web
    healthcheck:
      test: [CMD, lull, status]
      start_period: 1m

  # It has another account, and no part of the pool's volume.
  web:
    <<: *lull
    user: lull-web
    working_dir: /
    command: [lull, server, web, /var/lib/lull-web/socket, --for, lull]
    volumes:
      - web:/var/lib/lull-web

  prometheus:
    <<: *service
    image: prom/prometheus:v2.53.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    depends_on:
      lull:
        condition: service_healthy
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - scrape:/etc/prometheus/scrape:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.27.0
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:13.2.3
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose one for Grafana's user admin}
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../dashboards/lull_dashboards/json:/var/lib/grafana/dashboards/lull:ro

volumes:
  pool:
  scrape:
  web:
  prometheus:
  alertmanager:
  grafana:
