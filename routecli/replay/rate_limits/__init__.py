"""Replay of the `limits` of models."""
