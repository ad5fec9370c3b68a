"""Replay a policy on a workload to produce a ledger: routing, faults, prompt cache and billing."""
