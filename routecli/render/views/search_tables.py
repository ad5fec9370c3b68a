"""The tables of `routecli optimize`."""

from collections.abc import Iterator, Sequence

import numpy as np

from routecli.base.formatting import (
    UNKNOWN_TEXT,
    format_count,
    format_duration,
    format_percent,
    format_score_delta,
    format_usd,
)
from routecli.render.document import TextTable, drop_empty_columns
from routecli.results.report import Report
from routecli.results.search import (
    LENGTH_CURVE,
    ORACLE_CURVE,
    RANDOM_CURVE,
    FrontierPoint,
    RankingMetrics,
    SearchSummary,
)

FRONTIER_TITLE = "Cost-quality frontier on held-out tasks"
ORACLE_NOTE = "The oracle has every score in advance, so it is an upper bound for any router."
_MAX_FRONTIER_ROWS = 8
_REFERENCE_CURVES = (RANDOM_CURVE, LENGTH_CURVE, ORACLE_CURVE)


def build_search_tables(report: Report) -> Iterator[TextTable]:
    """Yield the candidate, frontier and ranking tables, if `report` is from a search."""
    if search := report.search:
        yield _build_candidates_table(search)
        yield _build_frontier_table(report.frontier, search)
        if search.rankings:
            yield _build_rankings_table(search)


def _build_candidates_table(search: SearchSummary) -> TextTable:
    """Tabulate the cross-validated metrics of the best candidate of each policy kind."""
    rows = []
    for candidate in search.finalists:
        label = "one model" if candidate.kind == "model" else candidate.kind
        rows.append(
            [
                label if candidate.meets_goal else f"{label} †",
                format_usd(candidate.cost_usd),
                format_percent(candidate.saving, 0),
                format_percent(candidate.quality),
                format_percent(candidate.quality_kept),
                format_duration(candidate.p95_ms),
                f"{candidate.folds_won} of {search.folds}",
                "selected" if candidate.kind == search.kind else "",
            ]
        )
    notes = [
        f"{search.folds}-fold cross-validation of the whole search on "
        f"{format_count(search.scored_tasks, 'scored task')}. The final policy is refitted to all "
        "of them. If kinds differ by less than the sampling error, the simplest is selected. "
        f"Saving and relative quality are against {search.control_model or 'the baseline'}. These "
        "rows cover only scored tasks and use the expected value of a split, so they may differ "
        "from the replay above."
    ]
    if not all(candidate.meets_goal for candidate in search.finalists):
        notes.append(
            "† No candidate of this kind satisfies the constraints. The row shows the closest "
            "candidate, or a single model."
        )
    notes += [f"Skipped kind {kind}: {reason}." for kind, reason in search.not_tried.items()]
    table = TextTable(
        "Best candidate of each kind on held-out tasks",
        ["kind", "cost", "saving", "quality", "relative\nquality", "p95", "folds\nwon", ""],
        rows,
        notes,
        text_columns=(0, 7),
    )
    return drop_empty_columns(table, [UNKNOWN_TEXT])


def _build_frontier_table(frontier: Sequence[FrontierPoint], search: SearchSummary) -> TextTable:
    """Tabulate evenly spaced points of `frontier` next to the reference curves at equal cost."""
    indices = np.linspace(0, len(frontier) - 1, _MAX_FRONTIER_ROWS).round().astype(int)
    rows = []
    for index in np.unique(indices):
        point = frontier[index]
        reference_qualities = {
            name: _interpolate_quality(search.curves[name], point.cost_usd)
            for name in _REFERENCE_CURVES
        }
        rows.append(
            [
                format_usd(point.cost_usd),
                format_percent(point.quality),
                *map(format_percent, reference_qualities.values()),
                format_score_delta(point.quality - reference_qualities[RANDOM_CURVE]),
            ]
        )
    headers = ["cost", "best found", *_REFERENCE_CURVES, "points over\nrandom"]
    return TextTable(FRONTIER_TITLE, headers, rows, [ORACLE_NOTE], text_columns=())


def _interpolate_quality(curve: Sequence[FrontierPoint], cost_usd: float) -> float:
    """Linearly interpolate the quality of `curve` at `cost_usd`."""
    costs_usd = [point.cost_usd for point in curve]
    qualities = [point.quality for point in curve]
    return float(np.interp(cost_usd, costs_usd, qualities))


def _build_rankings_table(search: SearchSummary) -> TextTable:
    """Tabulate RouteLLM's APGR and CPT metrics for each task ranking in `search`."""
    assert search.weak_and_strong
    weak_model, strong_model = search.weak_and_strong
    note = (
        f"CPT50 and CPT80 are the shares of tasks that must be routed to {strong_model} to "
        f"recover 50% and 80% of the quality gap over {weak_model}. APGR is the mean fraction of "
        "the gap recovered, over all shares. Parentheses give 95% confidence intervals."
    )
    table = TextTable(
        "Ranking of held-out tasks for the strong model",
        ["ranked by", "APGR", "", "CPT50", "", "CPT80"],
        [_build_ranking_row(name, metrics) for name, metrics in search.rankings.items()],
        [note],
        text_columns=(0, 2, 4),
    )
    return drop_empty_columns(table, [""])


def _build_ranking_row(ranking_name: str, metrics: RankingMetrics) -> list[str]:
    apgr_interval_text = ""
    if metrics.apgr_interval:
        low, high = metrics.apgr_interval
        apgr_interval_text = f"({low:.2f} to {high:.2f})"
    cpt50_interval_text = ""
    if metrics.cpt50_interval:
        low, high = metrics.cpt50_interval
        cpt50_interval_text = f"({format_percent(low, 0)} to {format_percent(high, 0)})"
    return [
        ranking_name,
        f"{metrics.apgr:.3f}",
        apgr_interval_text,
        format_percent(metrics.cpt50),
        cpt50_interval_text,
        format_percent(metrics.cpt80),
    ]
