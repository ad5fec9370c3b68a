"""The JSON output of `routecli regressions`."""

from msgspec import Struct

from routecli.results.report import SCHEMA_VERSION, ControlName
from routecli.results.warnings import ResultWithWarnings


class ScoredAnswer(Struct):
    """One run's answer to a task. `response` is None if the task failed or has no stored text."""

    model: str | None
    score: float
    status: str
    response: str | None = None
    scored_by: str | None = None
    score_reason: str | None = None


class Regression(Struct):
    """A task on which the policy's measured score is below the control's."""

    id: str
    score_delta: float
    labels: dict[str, str]
    prompt: str | None
    control: ScoredAnswer
    policy: ScoredAnswer


class LabelCount(Struct):
    """The counts for the tasks that share one value of a label."""

    compared_tasks: int
    regressed_tasks: int


class RegressionReport(ResultWithWarnings, kw_only=True):
    """The regressions of one policy.

    Attributes:
        compared_tasks: The tasks whose answer changes and has a measured score in both runs.
        unmeasured_tasks: The tasks whose answer changes and lacks such a score.
        by: The counts by label, then by value, with the most regressions first.
        regressions: The worst `--limit` of the `regressed_tasks`, worst first.
    """

    schema: int = SCHEMA_VERSION
    policy: str
    control: ControlName
    tasks: int
    compared_tasks: int
    unmeasured_tasks: int
    regressed_tasks: int
    improved_tasks: int
    by: dict[str, dict[str, LabelCount]]
    regressions: list[Regression]
