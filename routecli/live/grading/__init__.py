"""Scoring of live answers, with rule-based graders or an LLM judge."""
