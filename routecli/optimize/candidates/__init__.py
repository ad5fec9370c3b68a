"""The candidate policies of a search, with one module per policy kind."""
