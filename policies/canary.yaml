# A canary: 20% of conversations use a cheaper model. Each keeps one model, and its prompt cache.
baseline: claude-opus-5-6
split:
  - {weight: 80%, route: claude-opus-5-6}
  - {weight: 20%, route: claude-sonnet-5-6}
