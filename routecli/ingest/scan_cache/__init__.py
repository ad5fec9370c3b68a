"""The scan cache: the columns that earlier runs extracted from unchanged files."""
