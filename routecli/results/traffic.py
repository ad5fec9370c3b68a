"""A run's usage by traffic segment, with which `verify` adjusts a forecast to later traffic."""

from msgspec import Struct


class ModelUsage(Struct):
    """The billed calls to one model. `counts` has the nonzero token and fee counts by field."""

    calls: float
    cost_usd: float
    counts: dict[str, float]


class TrafficSegment(Struct):
    """The tasks that have the same value of each label in `labels`. None is a missing label."""

    labels: dict[str, str | None]
    tasks: int
    failed_tasks: int
    models: dict[str, ModelUsage]
