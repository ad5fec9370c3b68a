"""The in-memory workload: its record schema, its task and outcome tables, and text features."""
