"""The bar chart of spend over time, stacked by model."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from routecli.analysis.recommendation import select_featured_policy
from routecli.base.arrays import Floats
from routecli.render.charts.canvas import (
    LINE_HEIGHT_PT,
    Canvas,
    Chart,
    compute_ticks,
    estimate_text_width_pt,
    format_usd_ticks,
    truncate_label,
)
from routecli.render.charts.palette import GREY, SERIES_COLORS
from routecli.results.report import Report, RunSummary

type _Granularity = Literal["day", "week", "month"]

_TITLE_ADJECTIVES = {"day": "Daily", "week": "Weekly", "month": "Monthly"}
_MAX_BARS = 100
_BAR_HALF_WIDTH = 0.4  # In periods.
_PLOT_BOTTOM_PT = 200
_MIN_TICK_SPACING_PT = 75
_MAX_LABEL_WIDTH_PT = 290
_LEGEND_ENTRY_PADDING_PT = 30
_OTHER_MODELS_LABEL = "other models"


class _LegendEntry(NamedTuple):
    """A label and its offset from the top left corner of the legend."""

    label: str
    x_pt: float
    y_pt: float


def build_daily_spend_chart(report: Report) -> Chart | None:
    """Chart the recorded spend of a spend report, or else that of the featured policy.

    Return None if fewer than two days have spend.
    """
    is_policy_chart = bool(report.policies) and not (report.spending and report.recorded)
    run = select_featured_policy(report) if is_policy_chart else report.recorded
    if not run or not run.cost_usd or sum(map(bool, run.days.values())) < 2:
        return None
    first_day = date.fromisoformat(min(run.days))
    last_day = date.fromisoformat(max(run.days))
    granularity = _choose_granularity((last_day - first_day).days)
    period_starts = _list_period_starts(first_day, last_day, granularity)
    series_usd = _aggregate_spend(run, period_starts, granularity)

    caption = f"Time zone: {report.workload.timezone}."
    if is_policy_chart:
        caption = f"Policy: {run.name}. {caption}"
    return Chart(
        f"{_TITLE_ADJECTIVES[granularity]} spend by model",
        caption,
        partial(_draw_stacked_bars, period_starts, series_usd, granularity),
        has_wide_layout=True,
    )


def _choose_granularity(span_days: int) -> _Granularity:
    """Return the finest granularity that divides `span_days` into about `_MAX_BARS` or fewer."""
    if span_days < _MAX_BARS:
        return "day"
    return "week" if span_days < 7 * _MAX_BARS else "month"


def _get_period_start(day: date, granularity: _Granularity) -> date:
    match granularity:
        case "day":
            return day
        case "week":
            return day - timedelta(days=day.weekday())
        case "month":
            return day.replace(day=1)


def _list_period_starts(first_day: date, last_day: date, granularity: _Granularity) -> list[date]:
    """List the start of every period from `first_day` to `last_day`, including empty periods."""
    day_count = (last_day - first_day).days + 1
    days = (first_day + timedelta(days=offset) for offset in range(day_count))
    return sorted({_get_period_start(day, granularity) for day in days})


def _aggregate_spend(
    run: RunSummary, period_starts: Sequence[date], granularity: _Granularity
) -> dict[str, Floats]:
    """Sum the spend of `run` by model and period. Models beyond the palette share one series."""
    labels = [model_name for model_name, model in run.models.items() if model.cost_usd != 0]
    if len(labels) > len(SERIES_COLORS) + 1:
        labels = [*labels[: len(SERIES_COLORS)], _OTHER_MODELS_LABEL]
    series_usd: dict[str, Floats] = {label: np.zeros(len(period_starts)) for label in labels}
    period_indices = {start: index for index, start in enumerate(period_starts)}
    for iso_date, cost_usd_by_model in run.days.items():
        index = period_indices[_get_period_start(date.fromisoformat(iso_date), granularity)]
        for model_name, cost_usd in cost_usd_by_model.items():
            label = model_name if model_name in series_usd else _OTHER_MODELS_LABEL
            series_usd[label][index] += cost_usd
    return series_usd


def _draw_stacked_bars(
    period_starts: Sequence[date],
    series_usd: Mapping[str, Floats],
    granularity: _Granularity,
    canvas: Canvas,
) -> None:
    """Draw one stacked bar per period, with the legend below the plot."""
    legend = _lay_out_legend(series_usd, canvas.width_pt)
    legend_top_pt = _PLOT_BOTTOM_PT + 2.2 * LINE_HEIGHT_PT
    canvas.initialize_figure(legend_top_pt + legend[-1].y_pt + LINE_HEIGHT_PT / 2)

    max_usd = float(np.sum(list(series_usd.values()), axis=0).max())
    y_labels = format_usd_ticks(compute_ticks(0, max_usd, max_intervals=5))
    left_pt = max(map(estimate_text_width_pt, y_labels.values())) + LINE_HEIGHT_PT
    axes = canvas.add_plot_area(left_pt, LINE_HEIGHT_PT / 2, canvas.width_pt - 4, _PLOT_BOTTOM_PT)
    axes.set(xlim=(-0.6, len(period_starts) - 0.4), ylim=(0, max(y_labels)))
    canvas.draw_y_axis(axes, y_labels)
    x_labels = _format_date_ticks(period_starts, granularity, canvas.width_pt - left_pt)
    canvas.draw_x_axis(axes, x_labels)

    colors = (*SERIES_COLORS, GREY)
    bottoms_usd: Floats = np.zeros(len(period_starts))
    for costs_usd, color, entry in zip(series_usd.values(), colors, legend, strict=False):
        _draw_bar_layer(axes, bottoms_usd, costs_usd, color)
        y_pt = legend_top_pt + entry.y_pt
        canvas.draw_marker(entry.x_pt + 6, y_pt, color, size_pt=11, marker="s")
        canvas.draw_text(entry.x_pt + 17, y_pt, entry.label)
        bottoms_usd = bottoms_usd + costs_usd


def _draw_bar_layer(axes: Axes, bottoms_usd: Floats, costs_usd: Floats, color: str) -> None:
    """Draw the nonzero `costs_usd` on top of `bottoms_usd`, as one collection for speed."""
    rectangles = []
    for index in np.flatnonzero(costs_usd):
        left = index - _BAR_HALF_WIDTH
        right = index + _BAR_HALF_WIDTH
        bottom = bottoms_usd[index]
        top = bottom + costs_usd[index]
        rectangles.append([(left, bottom), (right, bottom), (right, top), (left, top)])
    axes.add_collection(PolyCollection(rectangles, facecolors=color, clip_on=False), autolim=False)


def _lay_out_legend(labels: Iterable[str], width_pt: float) -> list[_LegendEntry]:
    """Position `labels` from left to right, wrapping at `width_pt`."""
    entries = []
    x_pt = 0.0
    y_pt = 0.0
    for label in labels:
        truncated_label = truncate_label(label, _MAX_LABEL_WIDTH_PT)
        entry_width_pt = estimate_text_width_pt(truncated_label) + _LEGEND_ENTRY_PADDING_PT
        if x_pt + entry_width_pt > width_pt:
            x_pt = 0.0
            y_pt += LINE_HEIGHT_PT
        entries.append(_LegendEntry(truncated_label, x_pt, y_pt))
        x_pt += entry_width_pt
    return entries


def _format_date_ticks(
    period_starts: Sequence[date], granularity: _Granularity, width_pt: float
) -> dict[float, str]:
    """Label as many evenly spaced `period_starts` as fit in `width_pt`, keyed by bar index."""
    period_count = len(period_starts)
    min_stride = period_count * _MIN_TICK_SPACING_PT / width_pt
    strides = (1, 2, 7, 14, 21, 28) if granularity == "day" else range(1, period_count + 1)
    stride = next((stride for stride in strides if stride >= min_stride), period_count)
    labels: dict[float, str] = {}
    for index in range(0, period_count, stride):
        right_margin_pt = (period_count - index - 0.5) / period_count * width_pt
        if right_margin_pt > _MIN_TICK_SPACING_PT / 3:  # Otherwise the label would overflow.
            start = period_starts[index]
            labels[index] = f"{start.day} {start:%b}" if granularity == "day" else f"{start:%b %Y}"
    return labels
