"""The `regressions` command: the tasks on which a policy scores below the control."""

from functools import partial
from pathlib import Path
from typing import Unpack

from routecli.analysis.control import choose_control, run_control
from routecli.analysis.regressions import find_regressions
from routecli.api.options import (
    RUN_OPTION_NAMES,
    PathName,
    PolicyLike,
    RunOptions,
    WorkloadLike,
    to_string_list,
    validate_options,
)
from routecli.api.run_context import load_run_context, load_single_policy
from routecli.base.atomic_write import write_atomically
from routecli.base.errors import InputError
from routecli.base.formatting import format_count
from routecli.ingest.outcome_records import read_answer_records
from routecli.ingest.sources import find_sources
from routecli.render.formats.dispatch import render_json
from routecli.results.regressions import RegressionReport
from routecli.workload.features import ScanRequirements
lazy from routecli.render.formats.html.regressions_page import render_regressions_html

DEFAULT_LIMIT = 1000


def regressions(
    policy: PolicyLike,
    workload: WorkloadLike,
    output: PathName | None = None,
    *,
    limit: int = DEFAULT_LIMIT,
    **options: Unpack[RunOptions],
) -> RegressionReport:
    """List the tasks of `workload` on which `policy` has a lower measured score than the control.

    Args:
        policy: The policy to replay.
        workload: The logs.
        output: An .html or .json file to write.
        limit: The maximum number of tasks to list.
        **options: See `RunOptions`.
    """
    validate_options("regressions", options, RUN_OPTION_NAMES | {"output", "limit"})
    if limit < 1:
        raise InputError(f"--limit is {limit}, but must be at least 1.")
    output_path = Path(output) if output else None
    if output_path and output_path.suffix.lower() not in (".html", ".json"):
        raise InputError(f"-o {output_path}: use the extension .html or .json.")

    requirements = ScanRequirements(include_all_metadata=True)
    context = load_run_context([load_single_policy(policy)], workload, options, requirements)
    control = choose_control(options.get("baseline"), context.workload.tasks)
    control_ledger = run_control(context.engine, control)
    if control_ledger is None:
        raise InputError("no task names its model, so there is no control. Pass --baseline MODEL.")
    outcome_files = find_sources(to_string_list(context.options.get("outcomes", ())))
    report = find_regressions(
        context.workload,
        context.engine.run_policy(context.policies[0]),
        control,
        control_ledger,
        partial(read_answer_records, context.workload, outcome_files, context.catalog),
        limit,
    ).add_warnings(context.workload.warnings)
    if report.unmeasured_tasks and not report.compared_tasks:
        raise InputError(
            f"policy {report.policy!r} changes {format_count(report.unmeasured_tasks, 'task')}, "
            "and none has a measured score under both the policy and the control. Pass scored "
            "outcomes with --outcomes."
        )
    if output_path:
        context.validate_output_path(output_path)
        _write_report(report, output_path)
    return report


def _write_report(report: RegressionReport, path: Path) -> None:
    is_html = path.suffix.lower() == ".html"
    text = render_regressions_html(report) if is_html else render_json(report)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
