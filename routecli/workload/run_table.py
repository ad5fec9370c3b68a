"""The outcome table of `--task-by`, in which each outcome is a whole agent run."""

from dataclasses import dataclass

import numpy as np

from routecli.base.arrays import Floats
from routecli.catalog.units import CostCategory
from routecli.workload.tables import OutcomeTable, Workload


@dataclass(frozen=True)
class RunTable(OutcomeTable):
    """One row for each run, or for the mean of the replicates of one model on one task.

    The inherited token counts are NaN, because a run's total cannot be priced as one call. The
    engine therefore bills and forecasts `cost_usd`. `requests` is the number of API calls, and
    `check_passed` is the fraction of the replicates that passed.

    Attributes:
        total_counts: The sum of each of `COUNT_FIELDS` over the run's calls.
        cost_parts_usd: The part of `cost_usd` in each category.
        replicate_count: The number of runs that the row averages.
        passed_score: The mean of `score * check_passed` over the replicates.
    """

    total_counts: dict[str, Floats]
    cost_parts_usd: dict[CostCategory, Floats]
    replicate_count: Floats
    passed_score: Floats


def has_whole_runs(workload: Workload) -> bool:
    """Return whether the outcomes of `workload` are whole runs."""
    return isinstance(workload.outcomes, RunTable)


def get_passed_scores(outcomes: OutcomeTable) -> Floats:
    """Return the score that each of `outcomes` contributes if only a passed check accepts it."""
    if isinstance(outcomes, RunTable):
        return outcomes.passed_score
    return np.asarray(outcomes.score * outcomes.check_passed)
