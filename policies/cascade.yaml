# Call the cheapest model first, and escalate if the answer hedges, is truncated or is very short.
# Every step adds cost and latency, and the heuristic accepts a confident wrong answer.
baseline: claude-opus-5-6
cascade:
  - route: deepseek-flash
    accept: {by: heuristic, min_confidence: 0.85}
  - route: claude-sonnet-5-6
    accept: {by: heuristic, min_confidence: 0.7}
  - route: claude-opus-5-6
