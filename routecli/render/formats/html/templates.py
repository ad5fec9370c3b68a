"""The Jinja environment of the HTML pages, in which every value is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from routecli.base.formatting import escape_control_characters
from routecli.render.document import TextTable, split_code_spans

# On a narrow screen, a table with more columns is displayed as a list.
_MAX_NARROW_COLUMNS = 4


def render_template(name: str, **values: object) -> str:
    """Render the template `name`, which extends layout.html, with `values`."""
    environment = Environment(
        loader=PackageLoader("routecli.render.formats", "html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_escape_template_value,
    )
    environment.globals.update(
        is_wide_table=_is_wide_table, split_code_spans=split_code_spans, badge_classes={}
    )
    return environment.get_template(name).render(values)


def _is_wide_table(table: TextTable) -> bool:
    return len(table.headers) > _MAX_NARROW_COLUMNS


def _escape_template_value(value: object) -> object:
    """Escape the control characters of a plain string. `Markup`, a subclass, is unchanged."""
    return escape_control_characters(value) if type(value) is str else value
