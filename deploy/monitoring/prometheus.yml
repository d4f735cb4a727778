# Scrapes one cluster. Put in your own hosts: docs/monitoring.md says where each process listens.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: millrace
    # Name every metad in both lists. The one that leads lists the targets.
    static_configs:
      - targets: ["store1:8700"]
    http_sd_configs:
      - url: http://store1:8700/discovery
        refresh_interval: 15s

  # Mounts that were given --metrics 0.0.0.0:8690. Jobs are counted even without these.
  - job_name: millrace-mounts
    static_configs:
      - targets: ["gpu1:8690"]
