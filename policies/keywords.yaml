# Static rules on the number of tools and on keywords in the prompt. They add no call or latency,
# but they misroute prompts that use different wording.
baseline: claude-opus-5-6
rules:
  - name: tool chains
    match: {tools: {gte: 3}}
    route: claude-opus-5-6
  - name: code
    match: {contains: [bug, refactor, review, tests, 代码, 函数, 报错, 重构]}
    route: claude-sonnet-5-6
  - name: reasoning
    match: {contains: [why, design, compare, 为什么, 分析, 设计, 比较]}
    route: claude-sonnet-5-6
  - match: {}
    route: deepseek-flash
