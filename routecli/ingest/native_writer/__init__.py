"""Writing a workload in the native format, as JSON Lines or Parquet."""
