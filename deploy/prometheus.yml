# Scrapes the datacenters of docker-compose.yml, from a container on its network `between`.
# The alert rules need two labels on each target: job="espresso", and its datacenter.
# Each token file holds the output of: espresso token create prometheus --database '*' --role read
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: east
    metrics_path: /_metrics
    authorization: {credentials_file: east.token}
    static_configs:
      - labels: {job: espresso, datacenter: east}
        targets: ["east-1:7400", "east-2:7400", "east-3:7400", "east-replicator:7400", "east-snapshot:7400"]

  - job_name: west
    metrics_path: /_metrics
    authorization: {credentials_file: west.token}
    static_configs:
      - labels: {job: espresso, datacenter: west}
        targets: ["west-1:7400", "west-2:7400", "west-3:7400", "west-replicator:7400", "west-snapshot:7400"]
