"""The functions behind the commands, one module per command. `routecli` exports the public ones."""
