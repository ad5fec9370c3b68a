"""The base class of routes: parsing, nesting, retries and fallbacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from routecli.base import call_status
from routecli.base.arrays import Bools, Ints, iter_groups
from routecli.base.config_model import ConfigKeyError, ConfigModel, NonNegative, OneOrMany
from routecli.base.errors import InputError
from routecli.base.formatting import format_suggestion, truncate_repr
from routecli.base.identifiers import to_snake_case
from routecli.policy.backend import RouteStep, RoutingBackend, TaskBatch
from routecli.policy.endpoint import RECORDED_MODEL, ModelTarget
from routecli.workload.features import ScanRequirements

# Filled by `Route.__init_subclass__`. A literal mapping would be an import cycle: `parse_route`
# reads it, and every subclass imports this module.
ROUTE_TYPES: dict[str, type[Route]] = {}
FAILOVER_KEYS = ("fallback", "fallback_on", "max_retries", "backoff")
MAX_ATTEMPTS_PER_TASK = 1000
NON_CHAT_STEP = RouteStep("unrouted", 0, "not a chat call")


def parse_route(raw_value: object, info: ValidationInfo) -> Route:
    """Validate `raw_value`, a model name or a mapping, as the route type that its key selects."""
    if isinstance(raw_value, Route):
        return raw_value
    if isinstance(raw_value, str):
        raw_value = {"model": raw_value}
    hint = f"A route is a model name, or a mapping with one of: {', '.join(ROUTE_TYPES)}."
    if not isinstance(raw_value, dict):
        description = "an empty value" if raw_value is None else truncate_repr(raw_value)
        raise ValueError(f"{description} is not a route. {hint}")

    type_keys = [key for key in raw_value if to_snake_case(str(key)) in ROUTE_TYPES]
    if len(type_keys) > 1:
        raise ConfigKeyError(
            type_keys[1], f"{type_keys[0]!r} and {type_keys[1]!r} are mutually exclusive. {hint}"
        )
    if not type_keys:
        for key in raw_value:
            if suggestion := format_suggestion(str(key), ROUTE_TYPES):
                raise ConfigKeyError(key, f"unknown key {truncate_repr(key)}.{suggestion}")
        raise ValueError(f"the mapping defines no route. {hint}")
    route_type = ROUTE_TYPES[to_snake_case(type_keys[0])]
    return route_type.model_validate(raw_value, context=info.context)


class BackoffConfig(ConfigModel):
    """Exponential backoff before each retry."""

    initial_ms: NonNegative = 500
    multiplier: Annotated[float, Field(ge=1, le=100)] = 2
    max_ms: NonNegative = 60_000

    def compute_delay_ms(self, retry_count: int) -> float:
        """Return the delay before the retry that follows `retry_count` earlier retries."""
        return min(self.initial_ms * self.multiplier**retry_count, self.max_ms)


class Route(ConfigModel):
    """A node of a policy.

    A subclass sets `kind`, declares a field with that name, and implements `route_batch`.
    """

    kind: ClassVar[str]
    # False for a route that only a gateway's config can define.
    is_policy_key: ClassVar[bool] = True

    fallback: Annotated[tuple[AnyRoute, ...], OneOrMany] = ()
    fallback_on: Literal["retryable", "any"] = "retryable"
    max_retries: Annotated[int, Field(ge=0, le=100)] | None = None
    backoff: BackoffConfig | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.is_policy_key:
            ROUTE_TYPES[cls.kind] = cls

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        """Route `batch` once, ignoring this route's failover, and return each task's status."""
        raise NotImplementedError

    def retry_batch(self, batch: TaskBatch, backend: RoutingBackend, retry_number: int) -> Ints:
        """Route `batch` again, after `retry_number` failed attempts on this route."""
        return self.route_batch(batch, backend)

    def get_child_routes(self) -> Sequence[Route]:
        """Return the routes nested directly in this one, excluding its fallbacks."""
        return ()

    def get_scan_requirements(self) -> ScanRequirements:
        """Return the features and metadata fields that this route reads, excluding its children."""
        return ScanRequirements()

    def list_text_readers(self) -> list[str]:
        """Name the parts of this route that need prompt text in a replay, excluding children."""
        return []

    @property
    def has_call_type_rule(self) -> bool:
        """Whether a non-chat call can reach a rule on `call_type` through this route."""
        return False

    def count_own_attempts(self) -> int:
        """Return the number of distinct attempts that this route makes before its fallbacks."""
        return 1

    def iter_routes(self) -> Iterator[Route]:
        """Yield this route and all its descendants, including fallbacks, in pre-order."""
        yield self
        for child in (*self.get_child_routes(), *self.fallback):
            yield from child.iter_routes()

    @property
    def display_name(self) -> str:
        return self.kind

    @property
    def retry_limit(self) -> int:
        """`max_retries`, or by default the number that reaches the last fallback."""
        return self._chain_length - 1 if self.max_retries is None else self.max_retries

    @property
    def _chain_length(self) -> int:
        """The length of the failover chain: the primary attempts, then the fallbacks."""
        return self.count_own_attempts() + len(self.fallback)

    @cached_property
    def max_attempt_count(self) -> int:
        """The worst-case number of attempts for one task. Nested retries multiply."""
        child_counts = [child.max_attempt_count for child in self.get_child_routes()]
        chain_counts = [max(child_counts, default=1)] * self.count_own_attempts()
        chain_counts += [fallback.max_attempt_count for fallback in self.fallback]
        last_entry_repeats = max(self.retry_limit + 1 - len(chain_counts), 0)
        return sum(chain_counts) + last_entry_repeats * chain_counts[-1]

    @model_validator(mode="after")
    def _validate_attempt_count(self) -> Self:
        if self.max_attempt_count > MAX_ATTEMPTS_PER_TASK:
            raise ValueError(
                f"this route allows {self.max_attempt_count:,} attempts per task, and the limit is "
                f"{MAX_ATTEMPTS_PER_TASK:,}. Nested retries multiply: lower `max_retries`."
            )
        return self

    def route_with_failover(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        """Route `batch` with retries and fallbacks, and return each task's final status."""
        if not len(batch.rows):
            return np.empty(0, np.int16)
        if batch.route_path:
            self._trace_last_step(batch, backend)
        if batch.requires_call_type_rule:
            # The fallbacks of a route that encloses the rule are for chat calls.
            if self.has_call_type_rule:
                return self.route_batch(batch, backend)
            return call_unrouted_tasks(batch, backend, NON_CHAT_STEP)
        if not self.retry_limit and self._chain_length == 1:
            return self.route_batch(batch, backend)
        failover_stack = (*batch.failover_stack, (self, batch.route_path))
        statuses = self.route_batch(replace(batch, failover_stack=failover_stack), backend)
        return self.run_failover(batch, backend, statuses)

    def run_failover(self, batch: TaskBatch, backend: RoutingBackend, statuses: Ints) -> Ints:
        """Send the failed tasks of `batch` along the failover chain.

        Args:
            batch: The tasks, with the route path of this route.
            backend: The backend that makes the calls.
            statuses: The status of each task's first attempt. It is not modified.

        Returns:
            The final status of each task.
        """
        statuses = statuses.copy()
        retry_counts = np.zeros(len(statuses), np.int16)
        pending_indices = np.flatnonzero(statuses)
        for attempt_index in range(1, self._chain_length + self.retry_limit):
            pending_statuses = statuses[pending_indices]
            # Skipping an open breaker uses no retry, so it only advances to a later chain entry.
            is_skipped = pending_statuses == call_status.BREAKER_OPEN
            advances = is_skipped & (attempt_index < self._chain_length)
            has_retries_left = retry_counts[pending_indices] < self.retry_limit
            is_retry = self._should_fail_over(pending_statuses) & has_retries_left & ~is_skipped

            retry_indices = pending_indices[is_retry]
            self._apply_backoff(batch.rows[retry_indices], retry_counts[retry_indices], backend)
            retry_counts[retry_indices] += 1
            pending_indices = pending_indices[is_retry | advances]
            if not len(pending_indices):
                break
            pending = batch.select_tasks(pending_indices)
            statuses[pending_indices] = self._run_attempt(pending, backend, attempt_index)
        return statuses

    def _should_fail_over(self, statuses: Ints) -> Bools:
        if self.fallback_on == "any":
            return call_status.has_failed(statuses)
        is_overflow = statuses == call_status.CONTEXT_OVERFLOW
        return np.asarray(call_status.is_retryable(statuses) | is_overflow)

    def _apply_backoff(self, rows: Ints, retry_counts: Ints, backend: RoutingBackend) -> None:
        if self.backoff:
            for retry_count, indices in iter_groups(retry_counts):
                backend.apply_backoff(rows[indices], self.backoff.compute_delay_ms(retry_count))

    def _run_attempt(self, batch: TaskBatch, backend: RoutingBackend, attempt_index: int) -> Ints:
        """Run the chain entry at `attempt_index`. Attempts past the end repeat the last entry."""
        chain_index = min(attempt_index, self._chain_length - 1)
        fallback_index = chain_index - self.count_own_attempts()
        if fallback_index < 0:
            step = RouteStep("retry", attempt_index, f"retry {attempt_index}")
            retry_batch = batch.enter_branch(slice(None), step)
            self._trace_last_step(retry_batch, backend)
            return self.retry_batch(retry_batch, backend, attempt_index)
        suffix = " again" if attempt_index > chain_index else ""
        step = RouteStep("fallback", attempt_index, f"fallback {fallback_index + 1}{suffix}")
        fallback_batch = batch.enter_branch(slice(None), step)
        return self.fallback[fallback_index].route_with_failover(fallback_batch, backend)

    def _trace_last_step(self, batch: TaskBatch, backend: RoutingBackend) -> None:
        step = batch.route_path[-1]
        backend.add_trace_message(batch.rows, lambda _: f"{step.description} → {self.display_name}")


AnyRoute = Annotated[Route, PlainValidator(parse_route), WithJsonSchema({"$dynamicRef": "#route"})]
# Resolves the `AnyRoute` in `fallback` once, so that subclasses need not import that name.
Route.model_rebuild()


def reject_recorded_model[RouteT: Route](route: RouteT) -> RouteT:
    """Return `route`, or raise `ValueError` if it or a route nested in it is `recorded`."""
    if any(isinstance(node, ModelTarget) and node.is_recorded for node in route.iter_routes()):
        raise ValueError(
            f"`{RECORDED_MODEL}` differs from task to task, so it cannot be a classifier, a judge, "
            "or a candidate of `choose` or `adaptive`. Name a model."
        )
    return route


NamedRoute = Annotated[AnyRoute, AfterValidator(reject_recorded_model)]


class Branch(NamedTuple):
    """One destination of a branching route. With no `route`, it calls the default model."""

    description: str
    route: Route | None


def dispatch_batch(
    batch: TaskBatch,
    backend: RoutingBackend,
    kind: str,
    branch_indices: Ints,
    branches: Sequence[Branch],
) -> Ints:
    """Send task `i` of `batch` to `branches[branch_indices[i]]`, and return the statuses.

    `kind` is recorded in the step that is appended to each task's route path.
    """
    statuses = np.zeros(len(batch.rows), np.int16)
    for branch_index, task_indices in iter_groups(branch_indices):
        branch = branches[branch_index]
        step = RouteStep(kind, branch_index, branch.description)
        branch_batch = batch.enter_branch(task_indices, step)
        if branch.route:
            branch_statuses = branch.route.route_with_failover(branch_batch, backend)
        elif batch.requires_call_type_rule:
            branch_statuses = call_unrouted_tasks(
                batch.select_tasks(task_indices), backend, NON_CHAT_STEP
            )
        else:
            backend.add_trace_message(branch_batch.rows, partial(_describe_default_branch, branch))
            branch_statuses = backend.call_default_model(branch_batch)
        if branch_statuses.any():  # Skips the scatter when every call succeeded.
            statuses[task_indices] = branch_statuses
    return statuses


def call_unrouted_tasks(batch: TaskBatch, backend: RoutingBackend, step: RouteStep) -> Ints:
    """Call the recorded model of each task in `batch`. `step` says why the policy is bypassed."""
    backend.add_trace_message(batch.rows, lambda _: f"{step.description} → the recorded model")
    return backend.call_recorded_model(batch.enter_branch(slice(None), step))


def _describe_default_branch(branch: Branch, row: int) -> str:
    return f"{branch.description} → the recorded model, or else the baseline"


def reject_aggregate_rows(batch: TaskBatch, backend: RoutingBackend, route_name: str) -> None:
    """Raise an `InputError` that names `route_name` if a row of `batch` aggregates many calls."""
    tasks = backend.tasks
    if not tasks.is_total.any():
        return
    aggregate_rows = batch.rows[tasks.is_total[batch.rows]]
    if len(aggregate_rows):
        task_id = tasks.get_ids(aggregate_rows[:1])[0]
        raise InputError(
            f"{route_name} routes individual requests, but task {task_id!r} totals many calls. "
            "Replay a log with one row per call, or route aggregate rows only by labels such as "
            "`model`."
        )
