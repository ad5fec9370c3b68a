# One provider is down for a working morning, then slow for an hour as it recovers.
faults:
  - {provider: anthropic, from: 2026-12-01T09:00:00Z, to: 2026-12-01T12:00:00Z, error: 503}
  - {provider: anthropic, from: 2026-12-01T12:00:00Z, to: 2026-12-01T13:00:00Z, slowdown: 3}
