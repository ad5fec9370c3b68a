"""The table of each model's peak load and rate limits."""

from collections.abc import Mapping

from routecli.base.formatting import UNKNOWN_TEXT
from routecli.render.document import TextTable
from routecli.results.report import RateLimitUsage, RunSummary


def build_rate_limit_table(runs: Mapping[str, RunSummary]) -> TextTable:
    """Tabulate the models of `runs`. The table has no rows unless a model has limits."""
    models = [
        (label, name, model) for label, run in runs.items() for name, model in run.models.items()
    ]
    if not any(model.rate_limit for _, _, model in models):
        models = []
    rows = [
        [
            label,
            name,
            _format_number(model.peak_rpm),
            _format_number(model.peak_tpm),
            *_format_usage(model.rate_limit),
        ]
        for label, name, model in models
    ]
    headers = ["", "model", "peak\nRPM", "peak\nTPM", "rejected", "first limit", "reached\nat"]
    note = (
        "Peaks are by clock minute. A limit is reached at the stated multiple of the traffic that "
        "the run sends to the model. Recorded calls are never rejected."
    )
    return TextTable("Rate limits", headers, rows, [note], text_columns=(0, 1))


def _format_usage(usage: RateLimitUsage | None) -> list[str]:
    if usage is None:
        return ["", "", ""]
    rejected = f"{usage.rejected_calls:,}"
    if usage.traffic_multiple is None:
        return [rejected, UNKNOWN_TEXT, UNKNOWN_TEXT]
    # A limit that is exceeded must not round to 1.00.
    multiple = usage.traffic_multiple
    multiple = min(multiple, 0.99) if multiple < 1 else multiple
    return [rejected, f"{usage.limit:,} {usage.limit_name}", f"{multiple:,.2f}x"]


def _format_number(value: int | None) -> str:
    return UNKNOWN_TEXT if value is None else f"{value:,}"
