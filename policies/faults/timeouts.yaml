# For a week, 2% of all calls hang for 30 seconds. A timeout is billed in full.
faults:
  - {from: 2026-12-07, to: 2026-12-14, error: timeout, rate: 2%, latency_ms: 30000}
