"""Readers for the container formats that hold log rows: JSON, JSON Lines, CSV and Parquet."""
