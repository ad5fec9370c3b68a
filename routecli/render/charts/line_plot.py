"""A line plot with a legend, shared by the frontier and learning-curve charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from matplotlib.axes import Axes

from routecli.render.charts.canvas import LINE_HEIGHT_PT, Canvas, compute_ticks, truncate_label
from routecli.render.charts.palette import BACKGROUND_COLOR, MUTED_TEXT_COLOR
from routecli.results.search import FrontierPoint

_PLOT_BOTTOM_PT = 300
_PLOT_LEFT_PT = 50
_LEGEND_WIDTH_PT = 200
_DEFAULT_LINE_WIDTH_PT = 1.4
_MAX_ZORDER = 20


@dataclass(frozen=True)
class LineSeries:
    """A named line. One with a single distinct x value is drawn as a marker."""

    name: str
    x_values: list[float]
    y_values: list[float]
    color: str
    line_style: str = "-"
    width_pt: float = _DEFAULT_LINE_WIDTH_PT

    @classmethod
    def from_points(
        cls,
        name: str,
        points: Sequence[FrontierPoint],
        color: str,
        line_style: str = "-",
        width_pt: float = _DEFAULT_LINE_WIDTH_PT,
    ) -> Self:
        """Create a series with the costs of `points` as x and their qualities as y."""
        costs_usd = [point.cost_usd for point in points]
        qualities = [point.quality for point in points]
        return cls(name, costs_usd, qualities, color, line_style, width_pt)


def draw_line_plot(
    lines: Sequence[LineSeries], x_label: str, y_label: str, canvas: Canvas
) -> tuple[Axes, list[float], list[float]]:
    """Draw `lines`, earlier ones on top, with the legend on the right if `canvas` is wide.

    Returns:
        The axes, and the x and y tick values for the caller to label.
    """
    plot_height_pt = _PLOT_BOTTOM_PT + 2.4 * LINE_HEIGHT_PT
    if canvas.is_wide:
        canvas.initialize_figure(plot_height_pt)
        legend_left_pt = canvas.width_pt - _LEGEND_WIDTH_PT
        legend_top_pt: float = 2 * LINE_HEIGHT_PT
        plot_right_pt = legend_left_pt - LINE_HEIGHT_PT
    else:
        canvas.initialize_figure(plot_height_pt + len(lines) * LINE_HEIGHT_PT)
        legend_left_pt = 0
        legend_top_pt = plot_height_pt + LINE_HEIGHT_PT / 2
        plot_right_pt = canvas.width_pt - LINE_HEIGHT_PT

    axes = canvas.add_plot_area(_PLOT_LEFT_PT, 1.7 * LINE_HEIGHT_PT, plot_right_pt, _PLOT_BOTTOM_PT)
    canvas.draw_text(0, LINE_HEIGHT_PT / 2, y_label, color=MUTED_TEXT_COLOR)
    x_label_y_pt = _PLOT_BOTTOM_PT + 1.7 * LINE_HEIGHT_PT
    canvas.draw_text(plot_right_pt, x_label_y_pt, x_label, ha="right", color=MUTED_TEXT_COLOR)
    for index, line in enumerate(lines):
        style = _build_line_style(line)
        axes.plot(line.x_values, line.y_values, zorder=_MAX_ZORDER - index, clip_on=False, **style)
        _draw_legend_entry(canvas, line, legend_left_pt, legend_top_pt + index * LINE_HEIGHT_PT)

    max_x = max(x for line in lines for x in line.x_values)
    padding = 0.03 * max_x
    x_limit = max_x + padding if max_x else 1
    y_values = [y for line in lines for y in line.y_values]
    y_margin = max((max(y_values) - min(y_values)) * 0.06, 0.005)
    y_low = min(y_values) - y_margin
    y_high = max(y_values) + y_margin
    axes.set(xlim=(0, x_limit), ylim=(y_low, y_high))
    max_intervals = 6 if canvas.is_wide else 5
    x_ticks = [x for x in compute_ticks(0, x_limit, max_intervals) if x <= x_limit]
    y_ticks = [y for y in compute_ticks(y_low, y_high, max_intervals) if y_low <= y <= y_high]
    return axes, x_ticks, y_ticks


def _build_line_style(line: LineSeries) -> dict[str, Any]:
    """Return the matplotlib `Line2D` properties of `line`."""
    style = {"color": line.color, "linestyle": line.line_style, "linewidth": line.width_pt}
    if len(set(line.x_values)) == 1:
        style |= {
            "linestyle": "",
            "marker": "o",
            "markersize": 11,
            "markeredgecolor": BACKGROUND_COLOR,
        }
    return style


def _draw_legend_entry(canvas: Canvas, line: LineSeries, left_pt: float, y_pt: float) -> None:
    sample_xs_pt = [left_pt, left_pt + 12, left_pt + 24]
    canvas.draw_line(sample_xs_pt, [y_pt] * 3, markevery=[1], **_build_line_style(line))
    label_x_pt = left_pt + 32
    canvas.draw_text(label_x_pt, y_pt, truncate_label(line.name, canvas.width_pt - label_x_pt))
