# A low-risk change: reroute only scheduled jobs and very large requests.
# A task that matches no rule keeps its recorded model.
baseline: claude-opus-5-6
rules:
  - name: long context
    match: {input_tokens: {gte: 80000}}
    route: claude-sonnet-5-6
  - name: scheduled
    match: {trigger: cron}
    route: claude-haiku-5-5
