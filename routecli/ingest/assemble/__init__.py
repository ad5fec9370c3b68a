"""Merge the scanned tables into one deduplicated `Workload`, sorted by time."""
