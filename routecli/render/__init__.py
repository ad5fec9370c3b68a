"""Formatting of results as text, tables, HTML pages and charts."""
