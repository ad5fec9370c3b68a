# Defaults for commands run in this directory. Command-line flags override them.
policies: [policies]
# This workload is synthetic: it demonstrates routecli, and does not measure real models.
# Replace it with your logs: files, directories, globs or URLs.
workloads: [datasets/agent-synthetic.jsonl.gz]
timezone: UTC

# Thresholds that every policy must satisfy. If one fails, the command exits with status 1.
gates:
  # max-cost: 500
  # min-saving: 10%
  # max-quality-drop: 1%
  # max-p95-ms: 40000
