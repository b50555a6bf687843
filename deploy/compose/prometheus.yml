# For compose.yaml, whose Lull puts its token and its authority into scrape/.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

scrape_configs:
  - job_name: lull
    scheme: https
    tls_config:
      ca_file: scrape/authority.crt
    authorization:
      credentials_file: scrape/lull.token
    static_configs:
      - targets: ["127.0.0.1:9621"]

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
