"""The chart of the cost-quality frontier that `routecli optimize` found."""

from collections.abc import Sequence
from functools import partial

from routecli.render.charts.canvas import Canvas, Chart, format_quality_ticks, format_usd_ticks
from routecli.render.charts.line_plot import LineSeries, draw_line_plot
from routecli.render.charts.palette import BLUE, GREY, ORANGE, SERIES_COLORS, TEXT_COLOR
from routecli.render.views.search_tables import FRONTIER_TITLE, ORACLE_NOTE
from routecli.results.report import Report
from routecli.results.search import BEST_CURVE, LENGTH_CURVE, ORACLE_CURVE, RANDOM_CURVE

# The color and line style of each reference curve.
_REFERENCE_STYLES = {
    RANDOM_CURVE: (GREY, "-"),
    LENGTH_CURVE: (GREY, ":"),
    ORACLE_CURVE: (TEXT_COLOR, "--"),
}
_CANDIDATE_COLORS = SERIES_COLORS[2:]  # The first two are for the frontier and the policy.


def build_frontier_chart(report: Report) -> Chart | None:
    """Plot the frontier, reference curves and selected policy, or return None without a search."""
    search = report.search
    if not search:
        return None
    lines = [
        LineSeries.from_points(name, search.curves[name], color, line_style)
        for name, (color, line_style) in _REFERENCE_STYLES.items()
    ]
    candidate_kinds = [name for name in search.curves if name not in _REFERENCE_STYLES]
    if len(candidate_kinds) > 1:  # The curve of a single kind would duplicate the frontier.
        for kind, color in zip(candidate_kinds, _CANDIDATE_COLORS, strict=False):
            lines.append(LineSeries.from_points(kind, search.curves[kind], color, width_pt=1.2))
    lines.append(LineSeries.from_points(BEST_CURVE, report.frontier, BLUE, width_pt=2.6))
    (run,) = report.policies
    if run.cost_usd is not None and run.quality is not None:
        lines.append(LineSeries(run.name, [run.cost_usd], [run.quality], ORANGE))
    lines.reverse()  # The first line is drawn on top.

    caption = f"Higher and further left is better. Each point is cross-validated. {ORACLE_NOTE}"
    return Chart(FRONTIER_TITLE, caption, partial(_draw_frontier, lines), has_wide_layout=True)


def _draw_frontier(lines: Sequence[LineSeries], canvas: Canvas) -> None:
    axes, x_ticks, y_ticks = draw_line_plot(lines, "cost", "quality", canvas)
    canvas.draw_x_axis(axes, format_usd_ticks(x_ticks))
    canvas.draw_y_axis(axes, format_quality_ticks(y_ticks))
