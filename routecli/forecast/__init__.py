"""Forecast a model's tokens, latency and scores from a sample, with confidence intervals."""
