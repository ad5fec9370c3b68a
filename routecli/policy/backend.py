"""The interface through which routes read tasks and call models.

The replay and the runtime router each implement `RoutingBackend`, so both run the same route code.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

import msgspec
import numpy as np

from routecli.base.arrays import Array, Bools, Floats, Ints
from routecli.base.hashing import hash_text
from routecli.catalog.call_options import NO_OPTIONS, CallOptions
from routecli.catalog.model import ModelInfo
from routecli.policy.endpoint import ModelTarget
from routecli.workload.features import ResponseFeature
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import TaskTable

UNCLASSIFIED = -1


class RouteStep(NamedTuple):
    """One routing decision. `kind` and `branch_index` are part of the salt of random draws."""

    kind: str
    branch_index: int
    description: str


type RoutePath = tuple[RouteStep, ...]


def format_route_path(route_path: RoutePath) -> str:
    """Format `route_path` as the ledger's `reason` column shows it."""
    return " > ".join(step.description for step in route_path) or "the only model"


class CallSpec(msgspec.Struct, frozen=True):
    """The purpose of a call. Classifier and verifier calls send `instructions` with the prompt."""

    purpose: CallPurpose = CallPurpose.ANSWER
    instructions: str = ""
    output_tokens: float = 0
    latency_ms: float | None = None

    def compute_context_hash(self, answering_model_key: str = "") -> str:
        """Return the `context` that separates the stored outcomes of classifiers and verifiers.

        `answering_model_key` identifies the model whose answer a verifier rates.
        """
        if self.purpose == CallPurpose.ANSWER:
            return ""
        return f"{hash_text(self.instructions + answering_model_key):016x}"


class FailoverHandler(Protocol):
    """A route that can retry failed tasks or send them to its fallbacks."""

    def run_failover(self, batch: TaskBatch, backend: RoutingBackend, statuses: Ints) -> Ints: ...


@dataclass(frozen=True)
class TaskBatch:
    """Tasks that share a route path.

    Attributes:
        rows: The tasks' rows in the task table, in ascending order.
        route_path: The decisions that led here.
        call_spec: The purpose of the calls made for this batch.
        failover_stack: The enclosing routes that have retries or fallbacks, outermost first, each
            with its own route path.
        requires_call_type_rule: Whether these are non-chat calls that no rule on `call_type` has
            selected yet. Until one does, they keep their recorded model.
        timeout_ms: The latency above which a call fails with a timeout.
    """

    rows: Ints
    route_path: RoutePath = ()
    call_spec: CallSpec = field(default_factory=CallSpec)
    failover_stack: tuple[tuple[FailoverHandler, RoutePath], ...] = ()
    requires_call_type_rule: bool = False
    timeout_ms: float | None = None

    def enter_branch(self, selection: Bools | Ints | slice, step: RouteStep) -> TaskBatch:
        """Return the tasks at `selection`, with `step` appended to their route path."""
        return replace(self, rows=self.rows[selection], route_path=(*self.route_path, step))

    def select_tasks(self, selection: Bools | Ints) -> TaskBatch:
        return replace(self, rows=self.rows[selection])

    def has_step(self, *kinds: str) -> bool:
        """Return whether the route path includes a step of any of `kinds`."""
        return any(step.kind in kinds for step in self.route_path)

    @property
    def is_primary_answer(self) -> bool:
        """Whether this batch requests answers, and is neither a retry nor a fallback."""
        is_answer = self.call_spec.purpose == CallPurpose.ANSWER
        return is_answer and not self.has_step("fallback", "retry")

    @property
    def random_salt(self) -> str:
        """A salt that makes random draws independent of those on other route paths."""
        return "/".join(f"{step.kind}{step.branch_index}" for step in self.route_path)


class ResponseClassifier(msgspec.Struct, frozen=True):
    """Maps responses to class indices, from a feature or from one of their columns.

    With a `threshold`, class 1 holds the values at or above it, and class 0 the others. Without
    one, the feature's value is the class index.
    """

    feature: ResponseFeature | Literal["confidence", "check_passed"]
    class_count: int = 2
    threshold: float | None = None

    def classify_values(self, values: Floats) -> Ints:
        """Return the class index of each of `values`, or `UNCLASSIFIED` for NaN."""
        classes = values if self.threshold is None else values >= self.threshold
        return np.where(np.isnan(values), UNCLASSIFIED, classes).astype(np.int16)


class CallEstimate(msgspec.Struct, frozen=True):
    """What is known before calling one model. The arrays have one element per task."""

    cost_usd: Floats
    typical_latency_ms: float  # NaN if unknown.
    fits_context_window: Bools


class MatchContext(Protocol):
    """The part of a backend that rule matching reads."""

    @property
    def tasks(self) -> TaskTable: ...

    def resolve_model(self, name: str, provider: str | None = None) -> ModelInfo: ...


class RoutingBackend(MatchContext, Protocol):
    """Every operation available to a route. `rows` are rows of `tasks`."""

    @property
    def seed(self) -> int: ...

    def call_model(self, batch: TaskBatch, target: ModelTarget) -> Ints:
        """Call `target` once for each task in `batch`, and return the call statuses."""

    def call_recorded_model(self, batch: TaskBatch, options: CallOptions = NO_OPTIONS) -> Ints:
        """Call the model that served each task in the log, or that the caller requested.

        Each model receives those of `options` that it offers.
        """

    def call_default_model(self, batch: TaskBatch) -> Ints:
        """Call each task's recorded model, or the baseline if it has none."""

    def apply_backoff(self, rows: Ints, delay_ms: float) -> None:
        """Delay the next attempt of the tasks at `rows` by `delay_ms`."""

    def estimate_call(self, rows: Ints, target: ModelTarget, output_tokens: float) -> CallEstimate:
        """Estimate a call to `target` that generates `output_tokens`, without making it."""

    def is_breaker_open(self, batch: TaskBatch, target: ModelTarget) -> Bools:
        """Return whether the circuit breaker of `target` is open for each task in `batch`."""

    def has_model_failed(self, rows: Ints, target: ModelTarget) -> Bools:
        """Return whether a call to `target` has already failed for each task."""

    def classify_responses(self, batch: TaskBatch, classifier: ResponseClassifier) -> Ints:
        """Apply `classifier` to each task's latest response with the purpose of `batch`.

        A response that is not stored is imputed from the model's sample. With no sample, its class
        is `UNCLASSIFIED`.
        """

    def get_answer_scores(self, rows: Ints) -> Floats:
        """Return the scores of the latest answers. Only `assumed` and `adaptive` may read them."""

    def get_answer_costs_usd(self, rows: Ints) -> Floats:
        """Return the latest answers' costs at the rates of `estimate_call`, or NaN if unknown."""

    def mark_rows_assumed(self, rows: Ints) -> None:
        """Record that the routing of the tasks at `rows` depends on an assumption in the policy."""

    def get_route_state(self, route_key: int, column_count: int) -> Array:
        """Return the persistent, writable array of the route identified by `route_key`.

        Its shape is (task count, `column_count`), and it is initially filled with NaN.
        """

    def add_trace_message(self, rows: Ints, build_message: Callable[[int], str]) -> None:
        """Add `build_message(row)` to the `explain` trace, if the traced task is in `rows`."""
