# The flagship rejects one call in twenty, all the time. A rejected call is free.
faults:
  - {model: claude-opus-5-6, error: 429, rate: 5%, latency_ms: 150}
