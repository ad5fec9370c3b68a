"""The policy language: its schema, and the behaviour of each route type."""
