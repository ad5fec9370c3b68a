"""The wording and the table of recommendations, for `recommend` and the monthly report."""

from collections.abc import Mapping

from routecli.base.formatting import (
    UNKNOWN_TEXT,
    format_list,
    format_percent,
    format_score_delta,
    format_usd,
)
from routecli.catalog.model import PRICE_DATA_DATE
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.render.document import TextTable, drop_empty_columns
from routecli.render.views.comparison_tables import add_evidence_marker
from routecli.results.savings import PolicySaving, Recommendation
from routecli.workload.task_filter import TaskFilter

_MAX_LISTED_VALUES = 3
_EVIDENCE_NOTES = {"estimated": "~ Estimated.", "assumed": "* Based on an assumption."}


def describe_change(recommendation: Recommendation) -> str:
    """Describe what `recommendation` changes, as an instruction."""
    (value,) = recommendation.route.values()
    match recommendation.kind:
        case "prompt_cache":
            return f"Turn on the prompt cache ({value})"
        case "cache_ttl":
            return "Turn off the prompt cache" if value == "none" else f"Cache prompts for {value}"
        case "service_tier":
            return f"Use the {value} tier"
        case "reasoning_effort":
            return f"Lower the effort to {value}"
    if value == RECORDED_MODEL:
        return "Choose a replacement"
    return f"Switch to {value}"


def describe_scope(recommendation: Recommendation, separator: str = " and\n") -> str:
    """Describe the tasks of `recommendation`, with `separator` between its conditions."""
    if not recommendation.where:
        return "all tasks"
    return separator.join(
        f"{condition.field}={format_list(condition.values, _MAX_LISTED_VALUES)}"
        for condition in TaskFilter.from_population(recommendation.where).conditions
    )


def describe_deprecation(recommendation: Recommendation) -> str:
    """State when the model of `recommendation`, a `deprecated_model`, is deprecated."""
    assert recommendation.deprecation_date
    model_name = describe_scope(recommendation).removeprefix("model=")
    verb = "was" if recommendation.deprecation_date <= PRICE_DATA_DATE else "will be"
    return f"{model_name} {verb} deprecated on {recommendation.deprecation_date}."


def format_saving(saving: PolicySaving, total_usd: float) -> str:
    """Format `saving` in dollars and as a share of `total_usd`, marked unless it is measured."""
    if saving.saving_usd is None:
        return UNKNOWN_TEXT
    amount = add_evidence_marker(format_usd(saving.saving_usd), saving.evidence)
    return f"{amount} ({format_percent(saving.saving_usd / total_usd, 0)})" if total_usd else amount


def build_recommendations_table(
    title: str, recommendations: Mapping[str, Recommendation], total_usd: float
) -> TextTable:
    """Tabulate `recommendations`, which are keyed by their displayed numbers."""
    rows = []
    for number, recommendation in recommendations.items():
        change_text = f"{number} {describe_change(recommendation)}".lstrip()
        if recommendation.deprecation_date:
            change_text += f"\n(deprecation: {recommendation.deprecation_date})"
        has_replacement = RECORDED_MODEL not in recommendation.route.values()
        rows.append(
            [
                change_text,
                describe_scope(recommendation),
                format_usd(recommendation.recorded_cost_usd),
                format_saving(recommendation, total_usd) if has_replacement else UNKNOWN_TEXT,
                _describe_quality(recommendation),
            ]
        )
    headers = ["change", "where", "spend", "saving", "quality"]
    levels = {item.evidence for item in recommendations.values() if item.saving_usd is not None}
    notes = [note for level, note in _EVIDENCE_NOTES.items() if level in levels]
    table = TextTable(title, headers, rows, notes, text_columns=(0, 1, 4))
    return drop_empty_columns(table, ["unchanged"])


def _describe_quality(recommendation: Recommendation) -> str:
    if not recommendation.changes_answers:
        return "unchanged"
    if recommendation.quality_delta is None:
        return "not measured"
    return f"{format_score_delta(recommendation.quality_delta)}, {recommendation.non_inferiority}"
