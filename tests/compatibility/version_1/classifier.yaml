classifier:
  model: small
  labels:
    easy:
      when: short answers
      route: small
    hard:
      when: tool use
      route: medium
  default: large
