# Two tiers, each with fallbacks at other providers. To simulate an outage, add
# --faults policies/faults/anthropic-outage.yaml
baseline: claude-opus-5-6
breaker: {failures: 3, cooldown_s: 60, per: provider}
rules:
  - match: {category: [tool_chain, code, reasoning]}
    route:
      model: claude-opus-5-6
      fallback: [gpt-6.2-sol, gemini-3.8-flash]
      backoff: {initial_ms: 250}
  - match: {}
    route:
      model: gpt-6.1-terra
      fallback: [claude-sonnet-5-6, deepseek-flash]
