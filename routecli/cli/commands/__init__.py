"""One module per command. The docstring of its `run_command` is the command's help text."""
