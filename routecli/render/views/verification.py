"""The summary and the tables of `routecli verify`."""

from collections.abc import Callable, Iterator

from routecli.base.formatting import (
    format_duration,
    format_list,
    format_percent,
    format_signed_usd,
    format_token_count,
    format_usd,
)
from routecli.render.document import TextTable
from routecli.results.hypothesis_tests import TestResult
from routecli.results.verification import ErrorCause, Verification

type ValueFormatter = Callable[[float | None], str]

_CONCLUSIONS = {
    TestResult.PASS: "came true",
    TestResult.FAIL: "did not come true",
    TestResult.INCONCLUSIVE: "cannot be verified",
}
_CAUSE_LABELS: dict[ErrorCause, str] = {
    "calls_per_task": "calls per task",
    "model_mix": "model mix",
    "tokens": "tokens per call",
    "prompt_cache": "prompt cache",
    "price": "prices, tiers and fees",
}


def iter_compared_metrics(
    verification: Verification,
) -> Iterator[tuple[str, float | None, float | None, ValueFormatter]]:
    """Yield the label, the forecast value, the actual value and the formatter of each metric."""
    forecast = verification.forecast
    actual = verification.actual
    yield "tasks", verification.forecast_tasks, verification.actual_tasks, "{:,}".format
    expected_usd = verification.forecast_cost_per_task_usd
    yield "cost per task", expected_usd, verification.actual_cost_per_task_usd, format_usd
    yield "billed calls per task", forecast.calls_per_task, actual.calls_per_task, "{:.2f}".format
    for model_name in forecast.call_shares | actual.call_shares:
        forecast_share = forecast.call_shares.get(model_name, 0.0)
        actual_share = actual.call_shares.get(model_name, 0.0)
        yield f"share of calls to {model_name}", forecast_share, actual_share, format_percent
    for label, field, format_value in (
        ("input tokens per task", "input_tokens_per_task", format_token_count),
        ("output tokens per task", "output_tokens_per_task", format_token_count),
        ("cache hit rate", "cache_hit_rate", format_percent),
        ("failed tasks", "failure_rate", format_percent),
    ):
        yield label, getattr(forecast, field), getattr(actual, field), format_value
    yield "p95 latency", forecast.p95_ms, actual.p95_ms, format_duration


def iter_summary_sentences(verification: Verification) -> Iterator[str]:
    """Yield the conclusion, the costs, and what explains or limits them."""
    lower_usd, upper_usd = verification.accepted_cost_per_task_usd
    yield f"The forecast for {verification.policy} {_CONCLUSIONS[verification.status]}."
    yield (
        f"The actual cost per task is {format_usd(verification.actual_cost_per_task_usd)}, against "
        f"a forecast of {format_usd(verification.forecast_cost_per_task_usd)} (accepted: "
        f"{format_usd(lower_usd)} to {format_usd(upper_usd)}, at `--tolerance "
        f"{verification.tolerance * 100:g}%`)."
    )
    if verification.objection:
        yield verification.objection
    if verification.status is TestResult.FAIL and (cause := verification.main_cause):
        yield (
            f"The largest part of the difference is from {_CAUSE_LABELS[cause]}: "
            f"{format_signed_usd(verification.error_usd_by_cause[cause])} per task."
        )
    if verification.forecast_evidence == "assumed":
        yield "The forecast was based on assumed token counts, not on a sample."
    if verification.unmatched_task_share:
        yield (
            f"{format_percent(verification.unmatched_task_share)} of the tasks have values of "
            f"{format_list(verification.segment_fields)} that the forecast's workload lacked, and "
            "are compared with its overall mean."
        )


def build_error_table(verification: Verification) -> TextTable:
    """Tabulate the steps from the saved cost per task to the actual one."""
    unadjusted_usd = verification.unadjusted_cost_per_task_usd
    rows = [["saved forecast", format_usd(unadjusted_usd)]]
    if verification.segment_fields:
        adjustment_usd = verification.forecast_cost_per_task_usd - unadjusted_usd
        label = f"traffic mix by {format_list(verification.segment_fields)} (not an error)"
        rows.append([label, format_signed_usd(adjustment_usd)])
    rows += [
        [_CAUSE_LABELS[cause], format_signed_usd(error_usd)]
        for cause, error_usd in verification.error_usd_by_cause.items()
    ]
    footer = ["actual", format_usd(verification.actual_cost_per_task_usd)]
    return TextTable("Cost per task, from forecast to actual", ["", ""], rows, footer=footer)
