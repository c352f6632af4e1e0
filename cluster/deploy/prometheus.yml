# Scrapes every node of the Ray cluster whose head runs on this machine:
#   prometheus --config.file=cluster/deploy/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 5s
scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: /etc/prometheus/ray_auth_token  # a copy of ~/.ray/auth_token
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
