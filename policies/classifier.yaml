# A small model labels each task, and the label selects the model. Classifier calls are billed.
baseline: claude-opus-5-6
classifier:
  model: claude-haiku-5-5
  labels:
    simple: {when: "lookups, translation, summaries, one tool call", route: claude-haiku-5-5}
    medium: {when: "changes to one file, analysis of one text", route: claude-sonnet-5-6}
    complex: {when: "design, hard reasoning, long tool chains", route: claude-opus-5-6}
  default: claude-sonnet-5-6 # Used if the response contains no label.
  # Until classifier calls are recorded, simulate them: this field is the true label, at 88% accuracy.
  assume: {field: metadata.complexity, accuracy: 0.88, latency_ms: 350}
