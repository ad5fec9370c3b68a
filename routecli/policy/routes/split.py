"""The `split` route: a weighted random assignment that is constant within a conversation."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from routecli.base.arrays import Floats, Ints
from routecli.base.config_model import ConfigModel, parse_proportion
from routecli.base.hashing import draw_uniform
from routecli.policy.backend import RoutingBackend, TaskBatch
from routecli.policy.route import AnyRoute, Branch, Route, dispatch_batch, reject_aggregate_rows


class SplitBranch(ConfigModel):
    """A route and its relative weight."""

    key_aliases: ClassVar[dict[str, str]] = {"share": "weight"}

    weight: Annotated[float, Field(ge=0), BeforeValidator(parse_proportion, float | str)]
    route: AnyRoute


def _expand_weight_mapping(raw_value: Any) -> Any:
    """Expand `{MODEL: WEIGHT, ...}` to a list of branches."""
    if isinstance(raw_value, dict):
        return [{"route": name, "weight": weight} for name, weight in raw_value.items()]
    return raw_value


def sample_weighted_indices(weights: Sequence[float], draws: Floats) -> Ints:
    """Map uniform `draws` to indices in proportion to `weights`, by inverse transform sampling."""
    thresholds = np.cumsum(weights)[:-1] / sum(weights)
    return np.searchsorted(thresholds, draws, side="right")


class SplitRoute(Route):
    """Assigns each conversation to a random branch, in proportion to the weights."""

    kind: ClassVar[str] = "split"

    split: Annotated[
        tuple[SplitBranch, ...],
        BeforeValidator(_expand_weight_mapping, list[SplitBranch] | dict[str, float | str]),
    ]

    @field_validator("split")
    @classmethod
    def _validate_weights(cls, branches: tuple[SplitBranch, ...]) -> tuple[SplitBranch, ...]:
        if not sum(branch.weight for branch in branches):
            raise ValueError("the weights of `split` sum to 0. Give a route a weight above 0.")
        return branches

    def get_child_routes(self) -> Sequence[Route]:
        return [branch.route for branch in self.split]

    @cached_property
    def has_call_type_rule(self) -> bool:
        return any(branch.route.has_call_type_rule for branch in self.split)

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        reject_aggregate_rows(batch, backend, "a split")
        weights = [branch.weight for branch in self.split]
        # The salt is the nesting depth, not the route path, so that a conversation gets the same
        # draw under every rule and retry, while a nested split is independent of its parent.
        depth = sum(step.kind == self.kind for step in batch.route_path)
        conversation_keys = backend.tasks.conversation_key[batch.rows]
        draws = draw_uniform(conversation_keys, backend.seed, f"split:{depth}")
        branches = [
            Branch(f"split {number} ({branch.weight / sum(weights):.0%})", branch.route)
            for number, branch in enumerate(self.split, 1)
        ]
        branch_indices = sample_weighted_indices(weights, draws)
        return dispatch_batch(batch, backend, self.kind, branch_indices, branches)
