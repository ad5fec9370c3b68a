"""Conversion of results to tables and paragraphs that are independent of the output format."""
