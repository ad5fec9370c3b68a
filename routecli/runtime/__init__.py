"""The runtime router, which applies a policy to production requests."""
