global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The dashboard and the alerts look for this job name.
  - job_name: radvqa
    static_configs:
      - targets: ["radvqa:8000"]
