"""Linting of policies (`routecli check`), both statically and against a workload."""
