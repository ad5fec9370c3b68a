# A list of models for each type of task. `choose` selects one that meets the constraints and whose
# breaker is not open, and selects another if the call fails.
baseline: claude-opus-5-6
breaker: {failures: 3, cooldown_s: 60}
rules:
  - match: {category: [reasoning, tool_chain]}
    route:
      choose: {from: [claude-opus-5-6, gpt-6.2-sol], max_cost_usd: 0.25}
  - match: {category: code}
    route:
      choose: {from: [claude-sonnet-5-6, gpt-6.2-sol]}
  - match: {category: single_tool}
    route:
      choose: {from: [gpt-6.1-terra, gemini-3.8-flash], max_latency_ms: 4000}
  - match: {}
    route:
      choose: {from: [gemini-3.8-flash, claude-haiku-5-5, deepseek-flash], prefer: cheapest}
