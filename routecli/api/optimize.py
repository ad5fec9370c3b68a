"""The Python API of `routecli optimize`."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from routecli.analysis.control import choose_control
from routecli.analysis.gate_thresholds import parse_gate_thresholds
from routecli.analysis.task_totals import TaskTotals, compute_task_totals
from routecli.api.options import (
    PathName,
    RunOptions,
    WorkloadLike,
    to_string_list,
    validate_options,
)
from routecli.api.result import Result
from routecli.api.run_context import RunContext, load_run_context
from routecli.api.simulate import create_command_builder, evaluate_policies
from routecli.base.arrays import Ints
from routecli.base.atomic_write import write_atomically
from routecli.base.config_model import parse_proportion
from routecli.base.errors import InputError
from routecli.catalog.call_options import split_effort_suffix
from routecli.optimize.candidates.base import RouteDict
from routecli.optimize.dataset_builder import (
    SearchDataset,
    build_search_dataset,
    get_search_requirements,
)
from routecli.optimize.gateway_limits import restrict_dataset, restrict_kinds
from routecli.optimize.held_out_replay import build_cross_fitted_policy
from routecli.optimize.outcome_matrix import OutcomeMatrix
from routecli.optimize.refinement import refine_search_result
from routecli.optimize.report_correction import apply_search_result, cover_final_policy
from routecli.optimize.search import TRAINED_KINDS, SearchResult, search_policies
from routecli.optimize.selection import SearchObjective
from routecli.policy.loading import POLICY_SUFFIXES
from routecli.policy.predictors.training_fingerprint import compute_training_fingerprint
from routecli.policy.writer import PolicyFile
from routecli.render.views.search_summary import build_search_summary
from routecli.results.report import Report
from routecli.workload.features import ScanRequirements
from routecli.workload.prefix_hashes import PrefixHashes
from routecli.workload.task_filter import TaskFilter
lazy from routecli.render.charts.frontier import build_frontier_chart  # It imports matplotlib.

DEFAULT_MIN_QUALITY = 0.99
_MAX_RELATIVE_QUALITY = 2  # Rejects `--min-quality 99`, where 99% was intended.
_MIN_CONFIDENCE = 0.5
_MAX_CONFIDENCE = 0.9999
_CHART_SUFFIXES = (".svg", ".png")


def find_policy(
    workload: WorkloadLike,
    output: PathName | None = None,
    *,
    min_quality: float | str | None = None,
    confidence: float | str | None = None,
    max_cost: float | str | None = None,
    max_p95_ms: float | str | None = None,
    kind: str | None = None,
    gateway: str | None = None,
    candidates: str | Sequence[str] = (),
    chart: PathName | None = None,
    on_search: Callable[[int, int], None] = lambda completed_count, total_count: None,
    **options: Unpack[RunOptions],
) -> Result:
    """Search for the best policy for `workload`, and return its cross-validated results.

    Args:
        workload: The logs, or a DataFrame of tasks.
        output: The policy file to write. Any weights are written to the same directory.
        min_quality: The fraction of the control's quality to keep, such as 0.99 or "99%". The
            default is 99%, unless `max_cost` is given.
        confidence: The probability that the policy meets `min_quality` on unseen traffic. The
            default is 95%.
        max_cost: The maximum cost of the workload in USD. Without `min_quality`, the search
            maximizes quality within this cost.
        max_p95_ms: The maximum p95 latency.
        kind: "rules", "learned" or "cascade", to search only that kind and single models.
        gateway: "litellm", to search only policies that `export` can apply to a `base` config.
        candidates: The models to compare with the control, as with `--model`.
        chart: The .svg or .png file to which the cost-quality frontier is written.
        on_search: Called with the number of completed fits and the total.
        **options: The options of `RunOptions`.

    Raises:
        NoPolicyError: No policy satisfies the constraints.
    """
    validate_options("find_policy", options, RunOptions.__annotations__)
    objective = _parse_objective(min_quality, confidence, max_cost, max_p95_ms)
    policy_path = Path(output) if output else None
    chart_path = Path(chart) if chart else None
    _validate_arguments(kind, policy_path, chart_path)
    kinds = [kind] if kind else TRAINED_KINDS
    if gateway:
        kinds = restrict_kinds(gateway, kinds)
    model_names = to_string_list(candidates)

    requirements = get_search_requirements(kinds) | ScanRequirements(frozenset([PrefixHashes()]))
    catalog_names = [split_effort_suffix(name)[0] for name in model_names]
    context = load_run_context([], workload, options, requirements, catalog_names)
    for path in (policy_path, chart_path):
        if path:
            context.validate_output_path(path)
    dataset = build_search_dataset(
        context.engine,
        model_names,
        kinds,
        create_command_builder(context),
        choose_control(options.get("baseline"), context.workload.tasks),
        TaskFilter.from_option(options.get("where")),
    )
    if gateway:
        dataset = restrict_dataset(dataset, context.workload.tasks)
    search_result = search_policies(
        dataset, objective, kinds, context.outcome_index.seed, on_search
    )
    if not gateway:  # LiteLLM cannot enforce `sticky` or a cache lifetime.
        replay_held_out = partial(_compute_held_out_totals, dataset, context)
        search_result = refine_search_result(
            search_result, objective, context.outcome_index, replay_held_out
        )
    policy_name = policy_path.stem if policy_path else "optimized"
    result = _evaluate_held_out(policy_name, search_result, dataset, context)

    summary = search_result.summary
    if policy_path:
        paths = _write_policy(policy_path, search_result, dataset.matrix, result.figures)
        summary.files = [os.fspath(path) for path in paths]
    if chart:
        _write_chart(Path(chart), result.figures)
        summary.files.append(os.fspath(chart))
    return result


def _parse_objective(
    min_quality: float | str | None,
    confidence: float | str | None,
    max_cost: float | str | None,
    max_p95_ms: float | str | None,
) -> SearchObjective:
    """Parse the constraints, and apply the defaults for `min_quality` and `confidence`."""
    limits = parse_gate_thresholds({"max_cost": max_cost, "max_p95_ms": max_p95_ms})
    if limits.max_cost == 0:
        raise InputError(f"--max-cost {max_cost}: expected a value greater than 0.")
    if limits.max_p95_ms == 0:
        raise InputError(f"--max-p95-ms {max_p95_ms}: expected a value greater than 0.")
    if min_quality is None:
        relative_quality = None if limits.max_cost else DEFAULT_MIN_QUALITY
    else:
        relative_quality = _parse_min_quality(min_quality)
    objective = SearchObjective(relative_quality, limits.max_cost, limits.max_p95_ms)
    if confidence is None:
        return objective
    if relative_quality is None:
        raise InputError(
            f"--confidence {confidence}: it applies to the quality goal, and --max-cost alone sets "
            "none. Add --min-quality."
        )
    return replace(objective, confidence=_parse_confidence(confidence))


def _parse_fraction(value: float | str) -> float:
    """Convert `value`, a number or a percentage, to a fraction. It is NaN if invalid."""
    try:
        return float(str(parse_proportion(value)))
    except ValueError:
        return math.nan


def _parse_confidence(confidence: float | str) -> float:
    """Convert `confidence`, a number or a percentage, to a probability."""
    probability = _parse_fraction(confidence)
    if not _MIN_CONFIDENCE <= probability <= _MAX_CONFIDENCE:
        raise InputError(
            f"--confidence {confidence}: expected a probability from {_MIN_CONFIDENCE:.0%} to "
            f"{_MAX_CONFIDENCE:.2%}, such as 95% or 0.95."
        )
    return probability


def _parse_min_quality(min_quality: float | str) -> float:
    """Convert `min_quality`, a number or a percentage, to a fraction of the control's quality."""
    relative_quality = _parse_fraction(min_quality)
    if not 0 < relative_quality <= _MAX_RELATIVE_QUALITY:
        raise InputError(
            f"--min-quality {min_quality}: expected a fraction of the control's quality, such as "
            "99% or 0.99."
        )
    return relative_quality


def _validate_arguments(
    kind: str | None, policy_path: Path | None, chart_path: Path | None
) -> None:
    """Reject an unknown `kind`, or an unsupported extension of `policy_path` or `chart_path`."""
    if kind not in (None, *TRAINED_KINDS):
        raise InputError(f"--kind {kind}: expected one of {', '.join(TRAINED_KINDS)}.")
    if policy_path and policy_path.suffix.lower() not in POLICY_SUFFIXES:
        raise InputError(
            f"-o {policy_path}: the output is a policy file. Use the extension .yaml or .json."
        )
    if chart_path and chart_path.suffix.lower() not in _CHART_SUFFIXES:
        raise InputError(f"--chart {chart_path}: use the extension .svg or .png.")


def _evaluate_held_out(
    policy_name: str, search_result: SearchResult, dataset: SearchDataset, context: RunContext
) -> Result:
    """Replay the workload of `context`, routing each fold by its route in `search_result`."""
    assert context.baseline
    fold_index = dataset.folds.fold_index
    build_context = partial(_build_fold_context, policy_name, context, search_result.sticky)
    result = evaluate_policies(build_context(search_result.fold_routes, fold_index))
    final_result = evaluate_policies(
        build_context([search_result.route], np.zeros_like(fold_index))
    )
    report = result.figures
    report.add_warnings(dataset.diagnostics)
    apply_search_result(report, search_result, int(context.workload.tasks.is_chat.sum()))
    cover_final_policy(report, final_result.figures.policies[0], search_result.cost_interval_usd)
    report.baseline_chosen_by = context.baseline.chosen_by
    report.verdict = build_search_summary(
        report, search_result.summary, search_result.cost_interval_usd
    )
    return result


def _compute_held_out_totals(
    dataset: SearchDataset, context: RunContext, fold_routes: Sequence[RouteDict], sticky: bool
) -> TaskTotals:
    """Replay each fold of `dataset` with its entry of `fold_routes`, and total each task."""
    fold_context = _build_fold_context("", context, sticky, fold_routes, dataset.folds.fold_index)
    return compute_task_totals(fold_context.engine.run_policy(fold_context.policies[0]))


def _build_fold_context(
    policy_name: str,
    context: RunContext,
    sticky: bool,
    fold_routes: Sequence[RouteDict],
    fold_index: Ints,
) -> RunContext:
    """Return `context` with one policy, which routes each task by `fold_routes[fold_index]`."""
    assert context.baseline
    policy, workload = build_cross_fitted_policy(
        policy_name,
        context.baseline.model.name,
        fold_routes,
        fold_index,
        context.outcome_index,
        sticky,
    )
    return replace(context, policies=[policy], workload=workload)


def _write_policy(
    path: Path, search_result: SearchResult, matrix: OutcomeMatrix, report: Report
) -> list[Path]:
    """Write `search_result`, which was trained on `matrix`, to `path`. Return each path written."""
    route = search_result.route
    settings = {"sticky": True} if search_result.sticky else {}
    policy = {"name": path.stem, "baseline": matrix.default_model.name, **settings, **route}
    if "model" not in route:  # A single model has no trained parameters.
        policy["trained_on"] = compute_training_fingerprint(matrix.tasks)
    input_names = ", ".join(report.workload.inputs)
    header_comments = [
        f"Written by `routecli optimize`, from {len(matrix):,} scored tasks of {input_names}.",
        " ".join(report.verdict),
    ]
    policy_file = PolicyFile.from_policy(path, policy)
    policy_file.write_files(header_comments)
    return [path, *policy_file.predictors_by_path]


def _write_chart(path: Path, report: Report) -> None:
    """Write the frontier chart of `report` to `path`, in the format of its extension."""
    chart = build_frontier_chart(report)
    assert chart
    content = chart.render_files().get(path.suffix.lower().removeprefix("."))
    if content is None:
        raise InputError(f"--chart {path}: no installed font can render the labels. Use .svg.")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
