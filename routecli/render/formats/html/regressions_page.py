"""The HTML page of `routecli regressions`."""

from functools import partial

from routecli.render.document import truncate_text
from routecli.render.formats.html.templates import render_template
from routecli.render.views import regressions as regression_view
from routecli.results.regressions import RegressionReport

_MAX_TEXT_CHARS = 20_000


def render_regressions_html(report: RegressionReport) -> str:
    """Render `report` as a self-contained page, with the two answers side by side."""
    return render_template(
        "regressions.html",
        document_type="Regressions",
        subject=report.policy,
        report=report,
        view=regression_view,
        shorten=partial(truncate_text, max_chars=_MAX_TEXT_CHARS),
        warnings=report.warnings,
    )
