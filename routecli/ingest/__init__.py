"""Read logs into a `Workload`: list sources, scan them in parallel, and assemble the tables."""
