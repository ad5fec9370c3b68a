"""The `verify` command: comparison of a saved forecast with the logs after deployment."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from routecli.analysis.gates import describe_cost_omission
from routecli.analysis.result_diff import read_saved_report
from routecli.analysis.verification import get_segment_fields, verify_forecast
from routecli.api.options import (
    RUN_OPTION_NAMES,
    PathName,
    RunOptions,
    WorkloadLike,
    validate_options,
)
from routecli.api.output_paths import reject_input_overwrite
from routecli.api.run_context import load_run_context
from routecli.api.simulate import evaluate_policies
from routecli.base.atomic_write import write_atomically
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_list
from routecli.base.share_option import parse_share_option
from routecli.render.verification_outline import render_verification
from routecli.replay.ledger import Ledger
from routecli.results.report import Report, RunSummary, WorkloadSummary
from routecli.results.verification import VerificationReport
from routecli.workload.features import ScanRequirements
from routecli.workload.schema import METADATA_PREFIX


def verify(
    forecast: PathName,
    workload: WorkloadLike,
    *,
    policy: str | None = None,
    tolerance: float | str = "10%",
    **options: Unpack[RunOptions],
) -> VerificationReport:
    """Compare the JSON result `forecast` with `workload`, the logs after deployment.

    Args:
        forecast: A JSON result of `simulate`, `compare` or `optimize`.
        workload: The logs.
        policy: The name of the deployed policy. The default is the only or the recommended one.
        tolerance: The allowed relative error, beyond the forecast's confidence interval.
        **options: See `RunOptions`.
    """
    validate_options("verify", options, RUN_OPTION_NAMES | {"policy", "tolerance"})
    return run_verification(Path(forecast), workload, policy, tolerance, options)


def run_verification(
    forecast_path: Path,
    workload: WorkloadLike,
    policy: str | None,
    tolerance: float | str,
    options: RunOptions,
    output: tuple[Path, str] | None = None,
) -> VerificationReport:
    """Run `verify`, and write the result to `output`, which is a path and a format, if given."""
    tolerance_share = parse_share_option("--tolerance", tolerance, example="10%")
    saved_report = read_saved_report(forecast_path, label=str(forecast_path))
    forecast = _select_forecast(saved_report, policy, forecast_path)
    metadata_fields = frozenset(
        field for field in get_segment_fields(forecast) if field.startswith(METADATA_PREFIX)
    )
    requirements = ScanRequirements(metadata_fields=metadata_fields)
    context = replace(load_run_context([], workload, options, requirements), has_baseline=False)
    ledgers: list[Ledger] = []
    actual = evaluate_policies(
        context, on_recorded=lambda ledger, _: ledgers.append(ledger)
    ).figures
    if not actual.recorded:
        raise InputError(
            "no task has a `model` value, so there is no actual spend to verify. Select the column "
            "with --map model=COLUMN."
        )
    price_time_s = float(context.outcome_index.get_price_time_s(np.zeros(1, int))[0])
    verification = verify_forecast(
        forecast,
        actual.recorded,
        ledgers[0],
        context.catalog,
        price_time_s,
        tolerance_share,
        describe_cost_omission(actual, [actual.recorded]),
    )
    report = VerificationReport(verification=verification, workload=actual.workload)
    report.add_warnings(actual.diagnostics)
    report.add_warnings(_find_overlap_warnings(saved_report.workload, actual.workload))
    if output:
        output_path, output_format = output
        context.validate_output_path(output_path)
        reject_input_overwrite(output_path, [forecast_path])
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_text(render_verification(report, output_format), encoding="utf-8")
    return report


def _select_forecast(report: Report, policy_name: str | None, path: Path) -> RunSummary:
    """Return the run of `report` that is named `policy_name`, or the only or recommended one."""
    runs = {run.name: run for run in report.policies}
    if not runs:
        raise InputError(f"{path} has no policy. Save a forecast with `simulate -o FILE.json`.")
    default_name = next(iter(runs)) if len(runs) == 1 else report.recommended_policy
    run = runs.get(policy_name or default_name or "")
    if run is None:
        problem = f"no policy {policy_name!r}" if policy_name else "several policies"
        raise InputError(f"{path} has {problem}. Set --policy to one of: {format_list(runs, 20)}.")
    if run.cost_usd is None:
        raise InputError(f"{path}: the cost of {run.name!r} is unknown, so it cannot be verified.")
    return run


def _find_overlap_warnings(saved: WorkloadSummary, actual: WorkloadSummary) -> list[Diagnostic]:
    """Warn if the `actual` logs start before the `saved` forecast's logs end."""
    if not (saved.end and actual.start and actual.start < saved.end):
        return []
    message = (
        f"The logs start at {actual.start}, before the forecast's logs end at {saved.end}, so they "
        "may include traffic from before the deployment. Set --since to the time of deployment."
    )
    values = {"start": actual.start, "forecast_end": saved.end}
    return [Diagnostic("logs_precede_deployment", message, values)]
