"""Sticky routing: later turns of a conversation use the model selected for its first turn."""

from typing import NamedTuple

from routecli.base.arrays import Ints
from routecli.base.hashing import hash_text
from routecli.policy.backend import RouteStep, RoutingBackend, TaskBatch
from routecli.policy.endpoint import ModelTarget

STICKY_DESCRIPTION = "sticky (first turn's model)"


class TargetSelection(NamedTuple):
    """The model that the policy selected to answer a batch, before any retry or fallback."""

    batch: TaskBatch
    target: ModelTarget


def call_sticky_model(
    first_turn: TargetSelection,
    rows: Ints,
    backend: RoutingBackend,
    description: str = STICKY_DESCRIPTION,
) -> Ints:
    """Call the model of `first_turn` for the tasks at `rows`, and return their final statuses.

    Failed calls go through the retries and fallbacks that enclosed the first turn.
    `description` starts their route path.
    """
    first_batch, target = first_turn
    # A hash, unlike a counter, does not depend on the replay's window size.
    branch_index = hash_text(f"{first_batch.random_salt}/{target.model}")
    step = RouteStep("sticky", branch_index, description)
    backend.add_trace_message(rows, lambda _: f"{description} → {target.model}")
    statuses = backend.call_model(TaskBatch(rows, (step, *first_batch.route_path)), target)
    for handler, route_path in reversed(first_batch.failover_stack):
        statuses = handler.run_failover(TaskBatch(rows, (step, *route_path)), backend, statuses)
    return statuses
