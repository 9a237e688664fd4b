# prometheus --config.file=configs/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 2s
  evaluation_interval: 2s

rule_files:
  - alert-rules.yml

scrape_configs:
  - job_name: rtdic # the rules and the dashboard select this name
    static_configs:
      - targets: ["127.0.0.1:9464"]
    # For a rig on another host, put the value of its RTDIC_METRICS_TOKEN in a file:
    # authorization:
    #   credentials_file: rtdic.token
