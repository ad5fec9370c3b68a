# Defaults for commands run in this directory. Command-line flags override them.
# The workload is synthetic: it demonstrates routecli, and does not measure real models.
policies: [policies]
workloads: [datasets/agent-synthetic.jsonl.gz]
