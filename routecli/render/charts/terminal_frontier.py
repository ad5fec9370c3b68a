"""A text plot of the cost-quality frontier, for the terminal."""

from collections.abc import Mapping, Sequence

import numpy as np

from routecli.base.arrays import Floats
from routecli.base.formatting import format_percent, format_usd
from routecli.results.report import Report
from routecli.results.search import LENGTH_CURVE, ORACLE_CURVE, RANDOM_CURVE, FrontierPoint

_ROW_COUNT = 14
_MIN_COLUMNS = 20
_MAX_COLUMNS = 64
_LEFT_MARGIN = 8
_ORACLE_SYMBOL = "o"
_LEGEND = f"@ this policy  # best found  · {RANDOM_CURVE}  - {LENGTH_CURVE}  o {ORACLE_CURVE}"


def render_frontier_plot(report: Report, width: int) -> str:
    """Plot the frontier, reference curves and policy of a search `report` in `width` columns."""
    assert report.search
    # Later curves overwrite earlier ones.
    curves = {
        "·": report.search.curves[RANDOM_CURVE],
        "-": report.search.curves[LENGTH_CURVE],
        _ORACLE_SYMBOL: report.search.curves[ORACLE_CURVE],
        "#": report.frontier,
    }
    (run,) = report.policies
    if run.cost_usd is not None and run.quality is not None:
        curves["@"] = [FrontierPoint(run.cost_usd, run.quality)]
    costs_usd = [
        point.cost_usd
        for symbol, curve in curves.items()
        if symbol != _ORACLE_SYMBOL
        for point in curve
    ]
    qualities = [point.quality for curve in curves.values() for point in curve]
    column_count = max(min(width - _LEFT_MARGIN - 1, _MAX_COLUMNS), _MIN_COLUMNS)
    column_costs_usd = np.linspace(min(costs_usd), max(costs_usd), column_count)
    rows = _rasterize_curves(curves, column_costs_usd, min(qualities), max(qualities))

    y_labels = {0: format_percent(max(qualities)), _ROW_COUNT - 1: format_percent(min(qualities))}
    lines = [
        f"{y_labels.get(index, '').rjust(_LEFT_MARGIN - 2)} │{row}"
        for index, row in enumerate(rows)
    ]
    left_label = format_usd(min(costs_usd))
    right_label = format_usd(max(costs_usd))
    lines.append("└".rjust(_LEFT_MARGIN) + "─" * column_count)
    lines.append(
        " " * _LEFT_MARGIN + left_label + right_label.rjust(column_count - len(left_label))
    )
    lines.append(_LEGEND)
    return "\n".join(lines)


def _rasterize_curves(
    curves: Mapping[str, Sequence[FrontierPoint]],
    column_costs_usd: Floats,
    min_quality: float,
    max_quality: float,
) -> list[str]:
    """Interpolate `curves`, keyed by symbol, at each column. Return the rows from the top."""
    column_count = len(column_costs_usd)
    quality_range = max_quality - min_quality or 1
    grid = np.full((_ROW_COUNT, column_count), " ")
    for symbol, curve in curves.items():
        costs_usd = [point.cost_usd for point in curve]
        first_column = int(np.abs(column_costs_usd - costs_usd[0]).argmin())
        last_column = int(np.abs(column_costs_usd - costs_usd[-1]).argmin())
        if symbol == _ORACLE_SYMBOL:
            last_column = column_count - 1  # The upper bound also holds at any higher cost.
        columns = np.arange(first_column, last_column + 1)
        qualities = np.interp(
            column_costs_usd[columns], costs_usd, [point.quality for point in curve]
        )
        heights = (qualities - min_quality) / quality_range * (_ROW_COUNT - 1)
        grid[(_ROW_COUNT - 1 - heights).round().astype(int), columns] = symbol
    return ["".join(row) for row in grid]
