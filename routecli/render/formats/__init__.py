"""Serialization of reports, with one module per output format."""
