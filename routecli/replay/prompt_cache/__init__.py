"""Infer prompt cache usage from a log, and simulate it under a different routing."""
