"""Charts. Import their modules lazily: all but `palette` and `terminal_frontier` use matplotlib."""
