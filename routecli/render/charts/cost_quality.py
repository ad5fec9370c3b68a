"""The scatter plot of cost and quality. Points are keyed to a legend, as labels would overlap."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_uppercase
from typing import Any

from matplotlib.axes import Axes

from routecli.base.formatting import format_usd
from routecli.render.charts.bars import get_run_color, select_charted_runs
from routecli.render.charts.canvas import (
    LINE_HEIGHT_PT,
    Canvas,
    Chart,
    build_marker_style,
    compute_ticks,
    format_quality_ticks,
    format_usd_ticks,
    truncate_label,
)
from routecli.render.charts.palette import GREY, MUTED_TEXT_COLOR, TEAL
from routecli.results.report import Interval, Report
from routecli.results.search import FrontierPoint

_MAX_SINGLE_MODELS = 10
# Above this ratio of costs, a linear axis would make the cheap points overlap.
# Padding factors of the axes, which keep the markers inside the plot.
_LOG_AXIS_LEFT_PADDING = 1.5
_LOG_AXIS_RIGHT_PADDING = 1.4
_LINEAR_AXIS_LEFT_PADDING = 0.025
_LINEAR_AXIS_RIGHT_PADDING = 1.04
_QUALITY_AXIS_PADDING = 0.07
_MIN_QUALITY_MARGIN = 0.005

_LOG_SCALE_COST_RATIO = 40
_PLOT_BOTTOM_PT = 300
_PLOT_LEFT_PT = 50
_LEGEND_WIDTH_PT = 270
_MARKER_SIZE_PT = 17
_RUN_MARKER = "o"
_SINGLE_MODEL_MARKER = "s"
# The color differs from BACKGROUND_COLOR, so that the HTML page does not replace it in dark mode.
_LEGEND_KEY_STYLE: dict[str, Any] = {"ha": "center", "size": 10, "color": "#fefefe"}


@dataclass(frozen=True, kw_only=True)
class _ScatterPoint:
    """A run or a single model. `legend_key` is the digit or letter inside its marker."""

    legend_key: str
    label: str
    color: str
    marker: str
    cost_usd: float
    quality: float
    cost_interval_usd: Interval | None = None
    quality_interval: Interval | None = None


def build_cost_quality_chart(report: Report) -> Chart | None:
    """Plot the runs and single models of `report`, or return None with fewer than two points."""
    points = _build_scatter_points(report)
    if len(points) < 2 or not any(point.cost_usd for point in points):
        return None
    frontier = report.frontier or _compute_pareto_frontier(points)
    caption = "Higher and further left is better. The dashed line is the Pareto frontier."
    if any(point.quality_interval or point.cost_interval_usd for point in points):
        caption += " Error bars are 95% confidence intervals."
    if any(point.marker == _SINGLE_MODEL_MARKER for point in points):
        caption += " Squares are single models."
    draw = partial(_draw_scatter_plot, points, frontier)
    return Chart("Cost against quality", caption, draw, has_wide_layout=True)


def _build_scatter_points(report: Report) -> list[_ScatterPoint]:
    """Build a numbered point for each run of `report`, and a lettered one for each other model."""
    runs = select_charted_runs(report)
    points: list[_ScatterPoint] = []
    for label, run in runs.items():
        if run.cost_usd is None or run.quality is None:
            continue
        is_assumed = "assumed" in (run.evidence.cost, run.evidence.quality)
        points.append(
            _ScatterPoint(
                legend_key=str(len(points) + 1),
                label=f"{label} (assumed)" if is_assumed else label,
                color=get_run_color(run, report),
                marker=_RUN_MARKER,
                cost_usd=run.cost_usd,
                quality=run.quality,
                cost_interval_usd=run.cost_interval_usd,
                quality_interval=run.quality_interval,
            )
        )

    run_names = {run.name for run in runs.values()}
    single_models = [
        reference
        for reference in report.references
        if reference.kind == "single" and reference.name not in run_names
    ]
    for index, reference in enumerate(single_models[:_MAX_SINGLE_MODELS]):
        points.append(
            _ScatterPoint(
                legend_key=ascii_uppercase[index],
                label=reference.name,
                color=GREY,
                marker=_SINGLE_MODEL_MARKER,
                cost_usd=reference.cost_usd,
                quality=reference.quality,
            )
        )
    return points


def _compute_pareto_frontier(points: Iterable[_ScatterPoint]) -> list[FrontierPoint]:
    """Return the non-dominated `points` in ascending order of cost."""
    frontier: list[FrontierPoint] = []
    for point in sorted(points, key=lambda point: (point.cost_usd, -point.quality)):
        if not frontier or point.quality > frontier[-1].quality:
            frontier.append(FrontierPoint(point.cost_usd, point.quality))
    return frontier


def _draw_scatter_plot(
    points: Sequence[_ScatterPoint], frontier: Sequence[FrontierPoint], canvas: Canvas
) -> None:
    """Draw `points` and `frontier`, with the legend on the right if `canvas` is wide, or below."""
    plot_height_pt = _PLOT_BOTTOM_PT + 2.6 * LINE_HEIGHT_PT
    legend_height_pt = len(points) * LINE_HEIGHT_PT
    if canvas.is_wide:
        canvas.initialize_figure(max(plot_height_pt, legend_height_pt + LINE_HEIGHT_PT))
        legend_left_pt = canvas.width_pt - _LEGEND_WIDTH_PT
        legend_top_pt: float = LINE_HEIGHT_PT
        plot_right_pt = legend_left_pt - 2 * LINE_HEIGHT_PT
    else:
        canvas.initialize_figure(plot_height_pt + legend_height_pt)
        legend_left_pt = 0
        legend_top_pt = plot_height_pt + LINE_HEIGHT_PT / 2
        plot_right_pt = canvas.width_pt - LINE_HEIGHT_PT

    axes = _draw_axes(points, frontier, plot_right_pt, canvas)
    vertices = sorted((point.cost_usd, point.quality) for point in frontier)
    costs_usd, qualities = zip(*vertices, strict=True)
    axes.plot(costs_usd, qualities, color=TEAL, linewidth=1.6, linestyle="--", clip_on=False)
    for index, point in enumerate(points):
        _draw_point(axes, point, zorder=3 + len(points) - index)  # Earlier points are on top.
        _draw_legend_entry(canvas, point, legend_left_pt, legend_top_pt + index * LINE_HEIGHT_PT)


def _draw_axes(
    points: Sequence[_ScatterPoint],
    frontier: Sequence[FrontierPoint],
    right_pt: float,
    canvas: Canvas,
) -> Axes:
    """Add labeled axes whose limits include `points`, their intervals and `frontier`."""
    costs_usd = [point.cost_usd for point in frontier]
    qualities = [point.quality for point in frontier]
    for point in points:
        costs_usd.extend(point.cost_interval_usd or [point.cost_usd])
        qualities.extend(point.quality_interval or [point.quality])

    axes = canvas.add_plot_area(_PLOT_LEFT_PT, 1.7 * LINE_HEIGHT_PT, right_pt, _PLOT_BOTTOM_PT)
    _draw_cost_axis(axes, min(costs_usd), max(costs_usd), canvas)
    _draw_quality_axis(axes, min(qualities), max(qualities), canvas)
    canvas.draw_line(
        [_PLOT_LEFT_PT, right_pt], [_PLOT_BOTTOM_PT] * 2, color=MUTED_TEXT_COLOR, linewidth=1
    )
    canvas.draw_text(0, LINE_HEIGHT_PT / 2, "quality", color=MUTED_TEXT_COLOR)
    x_label = "cost (log scale)" if axes.get_xscale() == "log" else "cost"
    x_label_y_pt = _PLOT_BOTTOM_PT + 1.9 * LINE_HEIGHT_PT
    canvas.draw_text(right_pt, x_label_y_pt, x_label, ha="right", color=MUTED_TEXT_COLOR)
    return axes


def _draw_cost_axis(axes: Axes, min_usd: float, max_usd: float, canvas: Canvas) -> None:
    """Set the x scale and limits for costs from `min_usd` to `max_usd`, and draw the ticks."""
    if min_usd > 0 and max_usd > _LOG_SCALE_COST_RATIO * min_usd:
        low = min_usd / _LOG_AXIS_LEFT_PADDING
        high = max_usd * _LOG_AXIS_RIGHT_PADDING
        axes.set(xscale="log", xlim=(low, high))
        exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        max_subdivided_decades = 5 if canvas.is_wide else 3
        mantissas = (1, 3) if len(exponents) <= max_subdivided_decades else (1,)
        ticks = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
        tick_labels = {tick: format_usd(tick).removesuffix(".00") for tick in ticks}
    else:
        low = -_LINEAR_AXIS_LEFT_PADDING * max_usd
        high = max_usd * _LINEAR_AXIS_RIGHT_PADDING
        axes.set_xlim(low, high)
        ticks = compute_ticks(0, high, max_intervals=6 if canvas.is_wide else 4)
        tick_labels = format_usd_ticks(ticks)
    visible_labels = {tick: label for tick, label in tick_labels.items() if low <= tick <= high}
    canvas.draw_x_axis(axes, visible_labels)


def _draw_quality_axis(axes: Axes, min_quality: float, max_quality: float, canvas: Canvas) -> None:
    """Set the y limits for `min_quality` to `max_quality`, and draw the grid lines."""
    margin = max((max_quality - min_quality) * _QUALITY_AXIS_PADDING, _MIN_QUALITY_MARGIN)
    low = min_quality - margin
    high = max_quality + margin
    axes.set_ylim(low, high)
    ticks = [tick for tick in compute_ticks(low, high, max_intervals=8) if low <= tick <= high]
    canvas.draw_y_axis(axes, format_quality_ticks(ticks))


def _draw_point(axes: Axes, point: _ScatterPoint, zorder: int) -> None:
    """Draw the error bars, the marker and the legend key of `point`."""
    x = point.cost_usd
    y = point.quality
    if point.cost_interval_usd:
        axes.plot(point.cost_interval_usd, [y, y], color=point.color, linewidth=1, clip_on=False)
    if point.quality_interval:
        axes.plot([x, x], point.quality_interval, color=point.color, linewidth=1, clip_on=False)
    marker_style = build_marker_style(point.color, _MARKER_SIZE_PT, point.marker)
    axes.plot([x], [y], zorder=zorder, clip_on=False, **marker_style)
    axes.text(
        x, y, point.legend_key, va="center_baseline", zorder=zorder + 0.5, **_LEGEND_KEY_STYLE
    )


def _draw_legend_entry(canvas: Canvas, point: _ScatterPoint, left_pt: float, y_pt: float) -> None:
    marker_x_pt = left_pt + 9
    label_x_pt = left_pt + 24
    canvas.draw_marker(marker_x_pt, y_pt, point.color, _MARKER_SIZE_PT, point.marker)
    canvas.draw_text(marker_x_pt, y_pt, point.legend_key, zorder=4, **_LEGEND_KEY_STYLE)
    canvas.draw_text(label_x_pt, y_pt, truncate_label(point.label, canvas.width_pt - label_x_pt))
