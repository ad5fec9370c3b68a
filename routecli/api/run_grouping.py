"""The `task_by` option: conversion of a per-call workload to one of whole agent runs."""

from collections.abc import Callable

from routecli.analysis.run_metadata import iter_ledger_warnings
from routecli.base.errors import InputError
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.replay.agent_runs.grouping import group_calls_into_runs
from routecli.replay.agent_runs.task_merging import merge_runs_into_tasks
from routecli.replay.engine import ReplayEngine
from routecli.workload.tables import Workload


def build_run_workload(
    outcome_index: OutcomeIndex, field: str, filter_runs: Callable[[Workload], Workload]
) -> Workload:
    """Bill the calls of `outcome_index` as recorded, and return one task for each `field` value.

    `filter_runs` receives one task for each run, so that a filter never keeps a part of a run.
    """
    ledger = ReplayEngine(outcome_index).run_recorded()
    if ledger is None:
        raise InputError(
            f"--task-by {field} compares the runs of models, but no call has a `model`. Set the "
            "column with --map model=COLUMN."
        )
    runs = group_calls_into_runs(ledger, outcome_index, field)
    runs = runs.add_warnings(*iter_ledger_warnings(ledger, outcome_index))
    return merge_runs_into_tasks(filter_runs(runs), field)
