# For a server on this machine, as in docs/guides/sharing.md. prometheus.yml is for Compose.
global:
  scrape_interval: 2s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: coplay-server
    static_configs:
      - targets: ["127.0.0.1:9464"]
  - job_name: coplay-learner
    static_configs:
      - targets: [] # The --metrics-port of each `coplay train` or `coplay study`.
