cascade:
- route: small
  accept:
    by: judge
    model: medium
- large
