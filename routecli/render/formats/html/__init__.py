"""The HTML format. Its `page` module imports jinja2 and matplotlib, so import it lazily."""
