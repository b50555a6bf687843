# Scrapes a pool. `lull info` prints the metrics address: put its host and port below, and what
# follows `token=` into the credentials file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

scrape_configs:
  - job_name: lull
    authorization:
      credentials_file: lull.token
    static_configs:
      - targets: ["127.0.0.1:20000"]

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
