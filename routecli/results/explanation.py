"""The result of `routecli explain`: the trace of one task through a policy."""

from typing import Any

from msgspec import Struct

from routecli.results.warnings import ResultWithWarnings


class DecisionStep(Struct, tag="decision"):
    """A routing decision."""

    text: str


class CallStep(Struct, tag="call"):
    """A model call, with the values of its ledger row."""

    model: str
    purpose: str
    reason: str  # The route path that led to the call.
    status: str
    input_tokens: float | None
    cache_read_tokens: float | None
    cache_write_tokens: float | None
    output_tokens: float | None
    cost_usd: float | None
    lost_cache_usd: float | None
    latency_ms: float | None
    cost_evidence: str


class TaskResult(Struct):
    """The totals of one task under one policy."""

    model: str | None  # The model that gave the final answer.
    status: str
    cost_usd: float | None
    latency_ms: float | None
    score: float | None
    evidence: dict[str, str]  # The evidence level of each metric.


class Explanation(ResultWithWarnings):
    """The steps and totals of one task, with its recorded and baseline totals."""

    policy: str
    task_id: str | None  # None for a prompt given on the command line.
    task: dict[str, Any]  # The task fields that a policy can read.
    steps: list[DecisionStep | CallStep]
    result: TaskResult
    recorded: TaskResult | None = None
    baseline: TaskResult | None = None
