# Scrapes a pool. `lull info` prints the metrics address: put its host and port below, and what
# follows `token=` into the credentials file.
scrape_configs:
  - job_name: lull
    scrape_interval: 15s
    authorization:
      credentials_file: lull.token
    static_configs:
      - targets: ["127.0.0.1:20000"]
