"""The paragraphs and tables of `routecli recommend`."""

from collections.abc import Iterator
from dataclasses import replace

from routecli.base.formatting import (
    escape_control_characters,
    format_count,
    format_list,
    format_score_delta,
    format_usd,
)
from routecli.render.dates import format_period_clause
from routecli.render.document import TextTable
from routecli.render.formats.standalone import StandaloneDocument
from routecli.render.report_outline import format_sources_line
from routecli.render.views.sample_plans import describe_sample_plan
from routecli.render.views.savings import (
    build_recommendations_table,
    describe_change,
    describe_deprecation,
    describe_scope,
    format_saving,
)
from routecli.results.recommend import RecommendationReport
from routecli.results.savings import PolicySaving, Recommendation

_MAX_LISTED_GROUPS = 4
_TIER_NOTES = {
    "batch": "A batch call can take up to 24 hours, so check that these jobs can wait that long "
    "for each turn.",
    "flex": "A flex call is slower, and can be rejected when the provider has no spare capacity.",
}


def build_recommend_document(
    report: RecommendationReport, *, include_commands: bool = True
) -> StandaloneDocument:
    """Lay out `report`. A terminal omits `record` commands here, because it wraps the notes."""
    tasks_text = format_count(report.workload.tasks, "task")
    return StandaloneDocument(
        document_type="Recommended savings",
        subject=tasks_text + format_period_clause(report.workload),
        paragraphs=list(_iter_summary_paragraphs(report)),
        tables=[table for table in _iter_tables(report, include_commands) if table.rows],
        warnings=report.warnings,
        footer=format_sources_line(report),
    )


def format_record_commands(report: RecommendationReport) -> str:
    """Format each distinct `record` command of `report` on one line, after a comment line."""
    numbers_by_command: dict[str, list[str]] = {}
    for number, recommendation in enumerate(report.recommendations, 1):
        if (plan := recommendation.sample_plan) and plan.command:
            numbers_by_command.setdefault(plan.command, []).append(str(number))
    return "".join(
        f"\n# To measure {', '.join(numbers)}:\n{escape_control_characters(command)}\n"
        for command, numbers in numbers_by_command.items()
    )


def describe_policy_file(saving: PolicySaving, report: RecommendationReport) -> list[str]:
    """Return the paragraphs of the comment at the top of the policy file of `saving`."""
    subject = "Several recommendations in one policy."
    if isinstance(saving, Recommendation):
        subject = f"{describe_change(saving)}, for {describe_scope(saving, ' and ')}."
    return [
        f"Written by `routecli recommend`. {subject}",
        f"Saving on {format_list(report.workload.inputs)}: "
        f"{format_saving(saving, report.recorded_cost_usd)}, {saving.evidence}. "
        + ("It changes the answers." if saving.changes_answers else "The answers are unchanged."),
    ]


def _iter_summary_paragraphs(report: RecommendationReport) -> Iterator[str]:
    total_usd = report.recorded_cost_usd
    spend_text = f"The recorded spend is {format_usd(total_usd)}."
    if combined := report.combined:
        condition = "with no change to any answer"
        if combined.changes_answers:
            condition = f"within a quality margin of {report.quality_margin * 100:g} points"
        yield f"{spend_text} You could save {format_saving(combined, total_usd)} of it {condition}."
    elif report.recommendations:
        yield f"{spend_text} No saving was found that keeps the answers unchanged."
    else:
        yield (
            f"{spend_text} No saving was found in caching, service tiers, reasoning effort or "
            "cheaper models."
        )
    if potential := report.combined_with_candidates:
        yield (
            "If the candidates pass their quality tests, the combined saving would be "
            f"{format_saving(potential, total_usd)}. Their quality is not yet established."
        )
    if sum((item.saving_usd or 0) > 0 for item in report.recommendations) > 1:
        yield "Savings overlap, so a combined saving is replayed as one policy, and is not a sum."
    deprecations = [item for item in report.recommendations if item.deprecation_date]
    if deprecations:
        yield " ".join(map(describe_deprecation, deprecations))


def _iter_tables(report: RecommendationReport, include_commands: bool) -> Iterator[TextTable]:
    sections: dict[str, dict[str, Recommendation]] = {}
    for number, recommendation in enumerate(report.recommendations, 1):
        sections.setdefault(_get_section_title(recommendation), {})[f"{number}."] = recommendation
    for title, recommendations in sections.items():
        table = build_recommendations_table(title, recommendations, report.recorded_cost_usd)
        numbers_by_note: dict[str, list[str]] = {}
        for label, recommendation in recommendations.items():
            for note in _iter_notes(recommendation, include_commands):
                numbers_by_note.setdefault(note, []).append(label.rstrip("."))
        notes_by_numbers: dict[str, list[str]] = {}
        for note, numbers in numbers_by_note.items():
            notes_by_numbers.setdefault(", ".join(numbers), []).append(note)
        notes = [f"{numbers}: {' '.join(texts)}" for numbers, texts in notes_by_numbers.items()]
        notes.sort(key=lambda note: "," in note.partition(":")[0])  # Shared notes come last.
        yield replace(table, notes=[*table.notes, *notes])
    first_number = len(report.recommendations) + 1
    rejected = {f"{number}.": item for number, item in enumerate(report.rejected, first_number)}
    yield build_recommendations_table("Measured and rejected", rejected, report.recorded_cost_usd)


def _get_section_title(recommendation: Recommendation) -> str:
    if recommendation.deprecation_date:
        return "Deprecated models"
    if recommendation.changes_answers:
        return "Candidates that change the answers"
    return "Savings that keep the answers"


def _iter_notes(recommendation: Recommendation, include_commands: bool) -> Iterator[str]:
    """Yield what `recommendation` rests on, where its saving arises, and the next step."""
    for field, savings_usd in recommendation.by.items():
        if len(savings_usd) > 1:
            names = sorted(savings_usd, key=lambda name: -savings_usd[name])
            amounts = (f"{name} {format_usd(savings_usd[name])}" for name in names)
            yield f"By {field}: {format_list(amounts, _MAX_LISTED_GROUPS)}."
    if interval_usd := recommendation.saving_interval_usd:
        yield f"The 95% interval of the saving is {' to '.join(map(format_usd, interval_usd))}."
    if interval := recommendation.quality_delta_interval:
        bounds_text = " to ".join(map(format_score_delta, interval))
        yield f"The 95% interval of the quality change on these tasks is {bounds_text} points."
    if tier := recommendation.route.get("service_tier"):
        yield _TIER_NOTES[tier]
    yield from recommendation.warnings
    if recommendation.changes_answers and recommendation.evidence == "assumed":
        yield "The saving assumes the recorded token counts, which a sample can change by a lot."
    if plan := recommendation.sample_plan:
        sentence = describe_sample_plan(plan)
        yield sentence if include_commands else sentence.replace(f": run `{plan.command}`", "")
        if plan.command:
            yield "After recording, run `routecli recommend` again with `--outcomes FILE`."
