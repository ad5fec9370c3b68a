# Written by `routecli optimize`, from 300 scored tasks of training.jsonl.
#
# The cheapest policy found that keeps 98% of the quality of large is a cascade from small to
# large. On held-out tasks, it saves 59% against what was really spent on large ($0.532 against
# $1.31). It keeps 99.7% of the baseline's quality. There is no clear difference in quality: -0.3
# points (95% interval -2.2 to +0.9). About 1,200 more scored tasks would settle it. p95 latency
# rises from 1.2 s to 1.6 s.

name: cascade
baseline: large
# An answer stands if its confidence reaches min_confidence, and otherwise the next model is asked
# too. Raise it for quality, or lower it to save.
cascade:
  - route: small
    accept:
      by: learned
      min_confidence: 0.5105
      weights: cascade.verifier-1.npz
  - route: large
# Hashes of a few training tasks, so that `simulate` can tell when it meets them.
trained_on: tasks:022c2e2da7d203c45db649cf0400336f169a04c1ea4581940550f4c9e845064324e9e9ce07ce15129e820805a29708050875e387c92b08b61fabe73a08d738305b7109ff62c396200a11e6208a7f0ad3f05385590aef6f9abb250b01b721b4470b706b3512b20d08512f85650d9a84a326de0f5f51b260050fc79df3b66311661fff432311c81cbebe9b121eefd4b4de13840f07f4a41486d02fc76b15d73464802c164da91711fd16b56e5e11a219498714c8b81aa14361f8911d0d010df0131e487fb0bd462007075eea0b202fc7b78e3c20718068f61c22ada6a4592e235b72dc14222376323a17df241c135c37b72486b84f600424c6eb53ca6224f0f65ab0c025ae0daf8720277d8a5c6a23279823bbf96027cffc5c06da28a8aa431a47
