"""The chart of the learning curves of adaptive routes."""

from collections.abc import Sequence
from functools import partial

from routecli.render.charts.canvas import Canvas, Chart
from routecli.render.charts.line_plot import LineSeries, draw_line_plot
from routecli.render.charts.palette import GREY, SERIES_COLORS
from routecli.results.report import Report
from routecli.results.search import LearningCurve


def build_learning_curve_chart(report: Report) -> Chart | None:
    """Plot each adaptive route's lead over the best fixed choice, or return None if none exists."""
    curves = [curve for run in report.policies for curve in run.learning]
    if not curves:
        return None
    caption = (
        "Score points above the best fixed choice in hindsight, with cost converted at the "
        "route's tolerance. Positive values favor the adaptive route."
    )
    draw = partial(_draw_learning_curves, curves)
    return Chart("Learning curve", caption, draw, has_wide_layout=True)


def _draw_learning_curves(curves: Sequence[LearningCurve], canvas: Canvas) -> None:
    lines = [
        LineSeries(
            name=f"{curve.policy} {curve.place}",
            x_values=[segment.last_task for segment in curve.stretches],
            y_values=[-100 * segment.shortfall for segment in curve.stretches],
            color=color,
            width_pt=2.2,
        )
        for curve, color in zip(curves, SERIES_COLORS, strict=False)
    ]
    max_task_count = max(line.x_values[-1] for line in lines)
    lines.append(LineSeries("best fixed choice", [0, max_task_count], [0, 0], GREY, "--"))
    axes, x_ticks, y_ticks = draw_line_plot(lines, "tasks routed", "lead in points", canvas)
    canvas.draw_x_axis(axes, {tick: f"{tick:,.0f}" for tick in x_ticks})
    # Adding 0.0 converts -0.0 to 0.0.
    canvas.draw_y_axis(axes, {tick: f"{round(tick, 6) + 0.0:g}" for tick in y_ticks})
