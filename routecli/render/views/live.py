"""The text and tables for a live run's cost estimate and result."""

import shlex
from collections.abc import Iterator

from routecli.base.formatting import (
    format_count,
    format_duration,
    format_list,
    format_percent,
    format_score_delta,
    format_usd,
)
from routecli.render.document import Block, Footnote, Headline, TextTable, drop_empty_columns
from routecli.results.live import CallGroupCost, CostEstimate, LiveRunResult, ModelAnswerSummary
from routecli.results.stopping import SampleStop, StopReason

_PURPOSE_LABELS = {
    "answer": "answers",
    "classify": "classifier",
    "verify": "verifier",
    "grade": "judge",
}
_STOP_REASON_LABELS = {
    StopReason.PASS: "pass",
    StopReason.FAIL: "fail",
    StopReason.FUTILITY: "unlikely to pass",
    StopReason.PRECISION: "cost is precise",
    StopReason.MAX_SAMPLE: "undecided",
}


def build_cost_estimate_blocks(estimate: CostEstimate) -> Iterator[Block]:
    """Yield a headline with the hosts and the total of `estimate`, and a table of its calls."""
    task_count = format_count(estimate.workload_tasks, "task")
    if estimate.tasks != estimate.workload_tasks:
        task_count = f"{estimate.tasks:,} of {task_count}"
    if not estimate.purchases:
        yield Headline(f"No API calls are required for {task_count}: every outcome is stored.")
        return
    hosts = ", ".join(dict.fromkeys(group.host for group in estimate.purchases))
    cost = format_usd(estimate.expected_cost_usd)
    if estimate.contingent_cost_usd:
        cost += f", and up to {format_usd(estimate.contingent_cost_usd)} more"
    yield Headline(
        f"The text of {task_count} will be sent to {hosts}. Expected cost: {cost}. "
        f"Budget: {format_usd(estimate.budget_usd)}."
    )
    yield TextTable(
        "",
        ["Model", "Purpose", "Host", "API key", "Calls", "Expected cost"],
        [_build_call_group_row(group) for group in estimate.purchases],
        ["Expected costs assume the recorded answer's length, or 500 tokens if there is none."],
        text_columns=range(4),
    )


def build_live_result_blocks(result: LiveRunResult) -> Iterator[Block]:
    """Yield the spending and the answers of `result`, or its estimate if it is a dry run."""
    if result.is_dry_run:
        yield from build_cost_estimate_blocks(result.plan)
        yield Footnote("This was a dry run: nothing was sent or written.")
        return
    yield Headline(" ".join(_iter_summary_sentences(result)))
    if result.answers:
        yield _build_answers_table(result.answers)
    if result.sample_stops:
        yield _build_stops_table(result.sample_stops)
    if result.bought or result.answers:
        yield f"Replay without API calls using --outcomes {shlex.quote(result.outcomes)}"


def _build_call_group_row(group: CallGroupCost) -> list[str]:
    prefix = "" if group.is_certain else "up to "
    return [
        group.model,
        _PURPOSE_LABELS[group.purpose],
        group.host,
        group.key,
        f"{prefix}{group.calls:,}",
        f"{prefix}{format_usd(group.cost_usd)}",
    ]


def _iter_summary_sentences(result: LiveRunResult) -> Iterator[str]:
    if call_count := sum(group.calls for group in result.bought):
        yield (
            f"Completed {format_count(call_count, 'API call')} for {format_usd(result.spent_usd)}, "
            f"of a {format_usd(result.plan.budget_usd)} budget."
        )
    else:
        yield "Completed no API calls."
    if result.grading_usd:
        yield (
            f"Judge calls account for {format_usd(result.grading_usd)}, which no policy's cost "
            "includes."
        )
    if result.reused:
        yield f"Reused {format_count(result.reused, 'outcome')} from {result.outcomes}."
    if result.retries:
        yield f"Resent {format_count(result.retries, 'call')} after an error."
    if result.doubtful_usd:
        yield f"Failed calls may have cost up to {format_usd(result.doubtful_usd)} more."


def _build_answers_table(summaries: list[ModelAnswerSummary]) -> TextTable:
    """Build a table with a row for each of `summaries`, and a note for each scoring method."""
    headers = ["Model", "Answers", "Failed", "Ungraded", "Score", "Median latency"]
    rows = [
        [
            f"{summary.model} *" if summary.is_selected else summary.model,
            f"{summary.answers:,}",
            f"{summary.failed:,}",
            f"{summary.ungraded:,}",
            format_percent(summary.score),
            format_duration(summary.latency_ms),
        ]
        for summary in summaries
    ]
    notes = []
    for method in dict.fromkeys(method for summary in summaries for method in summary.scored_by):
        models = [summary.model for summary in summaries if method in summary.scored_by]
        notes.append(f"{format_list(models)}: scored by {method}.")
    if any(summary.is_selected for summary in summaries):
        notes.append("* Includes tasks that a router selected, so the score has selection bias.")
    return drop_empty_columns(TextTable("", headers, rows, notes), ["0"])


def _build_stops_table(stops: list[SampleStop]) -> TextTable:
    """Build a table of why each of `stops` ended a model's sample, with its estimates."""
    headers = ["Model", "Result", "Tasks", "Workload cost"]
    rows = [
        [stop.model, _STOP_REASON_LABELS[stop.reason], f"{stop.sample_size:,}", _format_cost(stop)]
        for stop in stops
    ]
    notes = ["Costs have 95% intervals."]
    if any(stop.quality_delta is not None for stop in stops):
        headers.append("Quality vs control")
        for row, stop in zip(rows, stops, strict=True):
            row.append(_format_quality_delta(stop))
        notes.append("Quality is in points, with one-sided 95% bounds over all checkpoints.")
    if any(stop.reason is StopReason.MAX_SAMPLE for stop in stops):
        notes.append("An undecided model reached --sample before it met every goal.")
    return TextTable("Early stopping", headers, rows, notes, text_columns=range(2))


def _format_cost(stop: SampleStop) -> str:
    limits = " to ".join(map(format_usd, stop.cost_interval_usd or ()))
    return f"{format_usd(stop.cost_usd)} ({limits})" if limits else format_usd(stop.cost_usd)


def _format_quality_delta(stop: SampleStop) -> str:
    delta = format_score_delta(stop.quality_delta)
    limits = " to ".join(map(format_score_delta, stop.quality_delta_bounds or ()))
    return f"{delta} ({limits})" if limits else delta
