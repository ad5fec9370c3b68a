split:
- weight: 50
  route: small
- weight: 50
  route: medium
