"""The structs that define every command's JSON output. Their field names are public."""
