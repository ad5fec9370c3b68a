"""The `check_passed` results of a search's arms, as columns of `OutcomeMatrix`."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from routecli.base.arrays import Floats, Ints
from routecli.forecast.model_outcomes import ModelOutcomes
from routecli.workload.run_table import get_passed_scores
from routecli.workload.tables import OutcomeTable


class CheckResults(NamedTuple):
    """Arrays of shape (tasks, models), with NaN where no check is logged.

    Attributes:
        pass_rate: The fraction of the replicates that passed the check.
        passed_score: The mean of the score times the check's result.
    """

    pass_rate: Floats
    passed_score: Floats

    @classmethod
    def from_outcomes(
        cls, arms: Sequence[ModelOutcomes | None], outcomes: OutcomeTable, task_rows: Ints
    ) -> Self:
        """Look up `task_rows` in each of `arms`, whose rows are those of `outcomes`."""

        def stack_arms(column: Floats) -> Floats:
            unknown = np.full(len(task_rows), np.nan)
            return np.column_stack(
                [arm.get_measured_values(column, task_rows) if arm else unknown for arm in arms]
            )

        return cls(stack_arms(outcomes.check_passed), stack_arms(get_passed_scores(outcomes)))

    def take_rows(self, rows: Ints) -> Self:
        return type(self)(self.pass_rate[rows], self.passed_score[rows])
