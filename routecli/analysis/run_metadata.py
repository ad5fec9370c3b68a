"""Descriptions of a run's inputs (the workload and the prices), and warnings about them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo

import numpy as np

from routecli.analysis.billing_warnings import iter_billing_warnings
from routecli.analysis.record_command import find_sampled_rows
from routecli.base.arrays import has_any
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count
from routecli.base.timestamps import format_timestamp
from routecli.catalog.model import PRICE_DATA_DATE, PRICE_DATA_TIME_S, ModelInfo
from routecli.forecast.estimators import MIN_SAMPLE_SIZE
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.forecast.sample_warnings import iter_sample_warnings
from routecli.replay.ledger import CallTable, Ledger
from routecli.results.report import ModelPrice, PriceSnapshot, WorkloadSummary
from routecli.workload.tables import TaskTable, Workload


def summarize_workload(
    workload: Workload, input_names: Sequence[str], timezone: tzinfo
) -> WorkloadSummary:
    """Describe `workload`, which was read from `input_names`."""
    time_s = workload.tasks.time_s
    # Tasks are in time order, with NaN timestamps last.
    dated_count = 0 if np.isnan(time_s[0]) else int(np.searchsorted(time_s, np.inf))
    return WorkloadSummary(
        tasks=len(workload.tasks),
        start=format_timestamp(time_s[0]) if dated_count else None,
        end=format_timestamp(time_s[dated_count - 1]) if dated_count else None,
        skipped_rows=workload.skipped_rows,
        merged_rows=workload.merged_rows,
        conversations=_count_conversations(workload.tasks),
        inputs=list(input_names),
        formats=dict(workload.formats),
        timezone=str(timezone),
        fingerprint=_compute_fingerprint(workload),
    )


def _count_conversations(tasks: TaskTable) -> int:
    conversations = tasks.get_label_column("conversation")
    if not conversations.names:
        return 0
    task_counts = np.bincount(conversations.codes + 1)[1:]
    return int(np.count_nonzero(task_counts))


def _compute_fingerprint(workload: Workload) -> str:
    """Sum the task keys and token counts of `workload` modulo 2**64, which ignores row order."""
    outcomes = workload.outcomes
    input_tokens = np.nansum(workload.tasks.input_tokens)
    output_tokens = np.nansum(outcomes.output_tokens[outcomes.is_recorded])
    checksum = int(workload.tasks.key.sum()) + int(input_tokens + output_tokens)
    return f"{checksum % 2**64:016x}"


def build_price_snapshot(models: Iterable[ModelInfo], prices_at_s: float | None) -> PriceSnapshot:
    """List the standard rates of `models` at `prices_at_s`, or at the date of the price data."""
    prices_by_model = {}
    for model in models:
        if model.prices and (rate_card := model.get_rate_card(prices_at_s or PRICE_DATA_TIME_S)):
            prices_by_model[model.name] = ModelPrice(
                provider=model.provider,
                input_usd_per_mtok=rate_card.get_base_rate("input"),
                output_usd_per_mtok=rate_card.get_base_rate("output"),
                source=model.prices.source,
            )
    fixed_at = None if prices_at_s is None else format_timestamp(prices_at_s)
    return PriceSnapshot(date=PRICE_DATA_DATE, fixed_at=fixed_at, models=prices_by_model)


def iter_ledger_warnings(ledger: Ledger, outcome_index: OutcomeIndex) -> Iterator[Diagnostic]:
    """Warn about the models in `ledger` with a small sample, truncation, or a missing rate."""
    yield from ledger.warnings
    calls = ledger.calls
    required_sample_size = min(MIN_SAMPLE_SIZE, len(ledger.tasks))
    for model, rows in zip(ledger.models, ledger.group_rows_by_model().values(), strict=True):
        call_context = outcome_index.get_call_context(model)
        yield from iter_sample_warnings(call_context, calls.task[rows])
        sample_size = call_context.model_outcomes.sample_size
        if 0 < sample_size < required_sample_size and has_any(calls.outcome_row[rows] < 0):
            yield Diagnostic(
                "sample_too_small",
                f"{model.name} has a sample of {format_count(sample_size, 'task')}. An estimate "
                f"requires a random sample of at least {MIN_SAMPLE_SIZE}.",
                {
                    "model": model.name,
                    "sample_size": int(sample_size),
                    "min_sample_size": MIN_SAMPLE_SIZE,
                },
            )
        if has_any(outcome_index.workload.outcomes.is_truncated):
            yield from _iter_truncation_warnings(model, calls, rows, outcome_index)
        yield from iter_billing_warnings(model, calls, rows, outcome_index)


def _iter_truncation_warnings(
    model: ModelInfo, calls: CallTable, rows: slice, outcome_index: OutcomeIndex
) -> Iterator[Diagnostic]:
    """Warn if `rows` of `calls` use sampled answers of `model` that hit the output token limit.

    The count covers the model's whole sample, from which the other tasks are estimated.
    """
    outcomes = outcome_index.workload.outcomes
    outcome_rows = calls.outcome_row[rows]
    sampled_rows = find_sampled_rows(outcome_index, model)
    if not has_any(outcome_rows < 0):
        sampled_rows = np.intersect1d(sampled_rows, outcome_rows)
    if truncated_count := int(outcomes.is_truncated[sampled_rows].sum()):
        yield Diagnostic(
            "truncated_answers",
            f"{truncated_count:,} of {format_count(len(sampled_rows), 'sampled answer')} of "
            f"{model.name} ended at the output token limit, which lowers both its cost and its "
            "quality. Record them with a larger --max-tokens.",
            {"model": model.name, "count": truncated_count, "sample_size": len(sampled_rows)},
        )
