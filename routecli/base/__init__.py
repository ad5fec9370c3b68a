"""Utilities that every layer uses: errors, arrays, hashing, timestamps and validated YAML."""
