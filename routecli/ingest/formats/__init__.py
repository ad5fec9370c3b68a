"""Log format readers, one module per format. `registry` detects the format of a file."""
