"""The chart builders, keyed by the base name of their output files."""

from routecli.render.charts.bars import (
    build_cost_chart,
    build_latency_chart,
    build_spend_change_chart,
)
from routecli.render.charts.canvas import Chart
from routecli.render.charts.cost_quality import build_cost_quality_chart
from routecli.render.charts.daily_spend import build_daily_spend_chart
from routecli.render.charts.frontier import build_frontier_chart
from routecli.render.charts.learning_curve import build_learning_curve_chart
from routecli.results.report import Report

CHART_BUILDERS = {
    "daily-spend": build_daily_spend_chart,
    "change": build_spend_change_chart,
    "cost": build_cost_chart,
    "cost-quality": build_cost_quality_chart,
    "latency": build_latency_chart,
    "frontier": build_frontier_chart,
    "learning": build_learning_curve_chart,
}


def build_charts(report: Report) -> dict[str, Chart]:
    """Build the charts for which `report` has data, keyed by name."""
    charts = {name: build_chart(report) for name, build_chart in CHART_BUILDERS.items()}
    return {name: chart for name, chart in charts.items() if chart}
