# The strongest model plans and writes the final answer. Cheaper models run the intermediate tasks.
# Written for datasets/pipeline-synthetic.jsonl.gz, whose tasks depend on each other.
baseline: claude-opus-5-6
rules:
  - match: {phase: [coordinator, synthesis]}
    route: claude-opus-5-6
  - match: {priority: [high, critical]}
    route: claude-sonnet-5-6
  - match: {leaf: true} # No task depends on this one, so an error does not propagate.
    route: claude-haiku-5-5
  - match: {}
    route: claude-sonnet-5-6
