"""The `recommend` command: the savings that a workload offers, found with no policy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

from routecli.analysis.breakdowns import build_group_labels, split_breakdown_fields
from routecli.analysis.gate_thresholds import parse_gate_thresholds
from routecli.api.options import (
    RUN_OPTION_NAMES,
    PathName,
    RunOptions,
    WorkloadLike,
    validate_options,
)
from routecli.api.run_context import RunContext, load_run_context
from routecli.base.atomic_write import write_directory_atomically
from routecli.base.errors import InputError
from routecli.base.preloading import schedule_imports
from routecli.results.savings import PolicySaving
from routecli.workload.features import ScanRequirements
from routecli.workload.prefix_hashes import PrefixHashes
lazy from routecli.analysis.missing_data import iter_unknown_cost_warnings
lazy from routecli.analysis.run_metadata import (
    build_price_snapshot,
    iter_ledger_warnings,
    summarize_workload,
)
lazy from routecli.analysis.savings.recommender import Recommender
lazy from routecli.analysis.savings.replays import ChangeReplayer
lazy from routecli.analysis.savings.sample_plans import CandidatePlanner
lazy from routecli.analysis.savings.segments import Segmenter
lazy from routecli.analysis.task_totals import TaskTotals, compute_task_totals
lazy from routecli.api.output_paths import find_input_containing
lazy from routecli.api.simulate import create_command_builder
lazy from routecli.policy.writer import PolicyFile
lazy from routecli.render.recommend_outline import build_recommend_document, describe_policy_file
lazy from routecli.replay.engine import ReplayEngine
lazy from routecli.results.recommend import RecommendationReport
lazy from routecli.results.report import DEFAULT_QUALITY_MARGIN

SCAN_REQUIREMENTS = ScanRequirements(frozenset({PrefixHashes()}), include_all_metadata=True)


def recommend(
    workload: WorkloadLike,
    output: PathName | None = None,
    *,
    max_quality_drop: float | str | None = None,
    **options: Unpack[RunOptions],
) -> RecommendationReport:
    """Rank the savings that `workload` offers. Each is the result of replaying its policy.

    Args:
        workload: The logs.
        output: A directory for the policies, and for the result as HTML and Markdown.
        max_quality_drop: The acceptable loss of score on the changed tasks. Default: "2%".
        **options: See `RunOptions`. `by` names the labels to prefer when splitting the workload.
    """
    validate_options("recommend", options, RUN_OPTION_NAMES | {"output", "max_quality_drop"})
    margin = parse_gate_thresholds({"max_quality_drop": max_quality_drop}).max_quality_drop
    if output and Path(output).is_file():
        raise InputError(f"-o {output} is a file. Pass a directory for the policies and reports.")
    schedule_imports("routecli.analysis.savings.recommender", "routecli.render.recommend_outline")
    context = load_run_context([], workload, options, SCAN_REQUIREMENTS)
    if output and (input_name := find_input_containing(Path(output, "-"), context.input_names)):
        raise InputError(
            f"-o {output} is inside the workload {input_name}, so the next run would read its "
            "files as logs. Use a directory outside it."
        )
    for field in context.group_by_fields:  # This rejects a field that no task has.
        build_group_labels(field, context.workload.tasks, context.timezone)
    report = _build_report(context, margin)
    if output:
        _write_files(report, Path(output), context)
    return report


def create_recommender(
    context: RunContext,
    recorded: TaskTotals,
    planner: CandidatePlanner | None = None,
    quality_margin: float | None = None,
) -> Recommender:
    """Create the recommender for `context`, which was loaded with `SCAN_REQUIREMENTS`."""
    segmenter = Segmenter(context.outcome_index, split_breakdown_fields(context.group_by_fields))
    baseline_model = context.baseline.model if context.baseline else None
    replayer = ChangeReplayer(ReplayEngine(context.outcome_index, baseline_model), recorded)
    if quality_margin is None:
        quality_margin = DEFAULT_QUALITY_MARGIN
    return Recommender(segmenter, replayer, planner, quality_margin)


def _build_report(context: RunContext, quality_margin: float | None) -> RecommendationReport:
    ledger = context.engine.run_recorded()
    if ledger is None:
        raise InputError(
            "no task has a `model` value, so there is no recorded spend to reduce. Select the "
            "column with --map model=COLUMN. For evaluation results, run `routecli optimize`."
        )
    recorded = compute_task_totals(ledger)
    if not recorded.cost_usd.is_known:
        raise InputError(
            f"the recorded cost of {recorded.cost_usd.unknown_task_count:,} of "
            f"{len(recorded.tasks):,} tasks is unknown, so no saving can be computed. Run "
            "`routecli inspect` to see the missing fields, or select other tasks with --where."
        )
    warnings = [
        *context.workload.warnings,
        *iter_ledger_warnings(ledger, context.outcome_index),
        *iter_unknown_cost_warnings(recorded),
    ]
    recorded_models = ledger.models
    del ledger  # Only one ledger is held at a time.

    planner = CandidatePlanner(create_command_builder(context))
    recommender = create_recommender(context, recorded, planner, quality_margin)
    replayer = recommender.replayer
    report = RecommendationReport(
        recorded_cost_usd=replayer.recorded_cost_usd,
        recommendations=recommender.list_recommendations(),
        combined=recommender.compute_combined_saving(include_candidates=False),
        combined_with_candidates=recommender.compute_combined_saving(include_candidates=True),
        rejected=recommender.list_rejected(),
        quality_margin=recommender.quality_margin,
        workload=summarize_workload(context.workload, context.input_names, context.timezone),
        prices=build_price_snapshot(
            ({model.name: model for model in recorded_models} | replayer.called_models).values(),
            context.outcome_index.prices_at_s,
        ),
    )
    for recommendation in (*report.recommendations, *report.rejected):
        recommendation.warnings = [
            message
            for message in recommendation.warnings
            if all(message != warning.message for warning in warnings)
        ]
    return report.add_warnings([*warnings, *replayer.warnings])


def _write_files(report: RecommendationReport, directory: Path, context: RunContext) -> None:
    """Write each policy of `report` to `directory`, and then `report` itself."""
    savings_by_name = dict(_iter_policy_files(report))
    for name, saving in savings_by_name.items():
        saving.policy_file = str(directory / name)
    document = build_recommend_document(report)
    files = {
        "recommend.html": document.render_html().encode(),
        "recommend.md": document.render_markdown().encode(),
    }
    for name in (*savings_by_name, *files):
        context.validate_output_path(directory / name)
    for name, saving in savings_by_name.items():
        policy_file = PolicyFile.from_policy(directory / name, saving.policy)
        policy_file.write_files(describe_policy_file(saving, report))
    write_directory_atomically(directory, files)


def _iter_policy_files(report: RecommendationReport) -> Iterator[tuple[str, PolicySaving]]:
    for number, recommendation in enumerate(report.recommendations, 1):
        yield f"{number}-{recommendation.kind.replace('_', '-')}.yaml", recommendation
    if report.combined:
        yield "combined.yaml", report.combined
    if report.combined_with_candidates:
        yield "combined-with-candidates.yaml", report.combined_with_candidates
