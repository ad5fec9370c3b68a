"""Budgeted API calls. Their outcomes are stored in a file, which a replay then reads."""
