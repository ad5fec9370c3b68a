"""The result of `routecli inspect`."""

from msgspec import Struct

from routecli.results.report import WorkloadSummary
from routecli.results.warnings import ResultWithWarnings


class ValueProfile(Struct):
    """The tasks that have one value of a label field."""

    tasks: int
    recorded_cost_usd: float | None


class FieldProfile(Struct):
    """The values of one label field."""

    tasks: int  # Tasks in which the field is set.
    distinct: int
    values: dict[str, ValueProfile]  # The most frequent values, in descending order.


class Distribution(Struct):
    """The percentiles of a numeric field, over the tasks in which it is known."""

    tasks: int
    min: float
    p50: float
    p95: float
    max: float


class ModelProfile(Struct):
    """The outcomes that a workload has for one model."""

    priced_as: str | None  # The catalog key, or None if the model has no prices.
    recorded_calls: int
    recorded_cost_usd: float | None
    other_outcomes: int
    sampled: int  # Outcomes that no router selected, which are usable for estimation.
    scored: int
    call_type: str = "chat"  # From the catalog.
    earlier_attempts: int = 0  # The recorded calls that a later attempt superseded.


class WorkloadProfile(ResultWithWarnings):
    """The fields and models of a workload."""

    workload: WorkloadSummary
    fields: dict[str, FieldProfile]
    numbers: dict[str, Distribution]
    models: dict[str, ModelProfile]
    unpriced: list[str]
    cache_read_share: float | None  # Cache reads divided by recorded input tokens.
