"""The `choose` route, which selects the first, cheapest or fastest eligible model."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from routecli.base.arrays import Bools, Floats, Ints, iter_groups
from routecli.base.config_model import ConfigModel, NonNegative, OneOrMany
from routecli.base.errors import InputError
from routecli.base.identifiers import to_snake_case
from routecli.catalog.model import ModelInfo
from routecli.policy.backend import CallEstimate, RoutingBackend, TaskBatch
from routecli.policy.route import (
    FAILOVER_KEYS,
    Branch,
    Route,
    dispatch_batch,
    reject_aggregate_rows,
)
from routecli.policy.routes.model import ModelRoute, NamedModelRoute

_INELIGIBLE_RANK = 1e100  # Greater than any cost or latency.
_UNKNOWN_COST_RANK = _INELIGIBLE_RANK / 2


class ChooseConfig(ConfigModel):
    """The candidate models, the constraints on them, and the order of preference."""

    from_: Annotated[tuple[NamedModelRoute, ...], Field(min_length=1), OneOrMany] = Field(
        alias="from"
    )
    prefer: Literal["first", "cheapest", "fastest"] = "first"
    max_cost_usd: NonNegative | None = None
    max_latency_ms: NonNegative | None = None
    needs: Annotated[tuple[str, ...], OneOrMany] = ()
    expected_output_tokens: NonNegative = 500

    def has_required_strengths(self, model: ModelInfo) -> bool:
        """Return whether the `strengths` of `model` include all of `needs`, ignoring case."""
        return set(map(str.lower, self.needs)) <= set(map(str.lower, model.strengths))


class ChooseRoute(Route):
    """Selects an eligible model. After a failure, it selects among those that have not failed."""

    kind: ClassVar[str] = "choose"

    choose: ChooseConfig

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Move failover keys from inside `choose` up to the route."""
        if not isinstance(raw_value, dict) or not isinstance(raw_value.get("choose"), dict):
            return raw_value
        raw_config = raw_value["choose"]
        failover = {
            key: value
            for key, value in raw_config.items()
            if to_snake_case(str(key)) in FAILOVER_KEYS
        }
        config = {key: value for key, value in raw_config.items() if key not in failover}
        return failover | raw_value | {"choose": config}

    def get_child_routes(self) -> Sequence[Route]:
        return self.choose.from_

    def count_own_attempts(self) -> int:
        return len(self.choose.from_)

    @cached_property
    def _branches(self) -> list[Branch]:
        """One branch per model for when it is eligible, then one per model for when it is not."""
        descriptions = (f"{self.choose.prefer} that fits", "none fits, so the first")
        return [
            Branch(description, target)
            for description in descriptions
            for target in self.choose.from_
        ]

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        return self.retry_batch(batch, backend, retry_number=0)

    def retry_batch(self, batch: TaskBatch, backend: RoutingBackend, retry_number: int) -> Ints:
        config = self.choose
        targets = config.from_
        if config.max_cost_usd is not None or config.prefer == "cheapest":
            reject_aggregate_rows(batch, backend, "`choose` by cost")
        estimates = [
            backend.estimate_call(batch.rows, target, config.expected_output_tokens)
            for target in targets
        ]
        # The arrays below have shape (model count, task count).
        is_eligible = np.array(
            [
                self._evaluate_constraints(target, estimate, batch, backend)
                for target, estimate in zip(targets, estimates, strict=True)
            ]
        )
        ranks = self._rank_models(estimates, is_eligible)
        has_failed = np.array([backend.has_model_failed(batch.rows, target) for target in targets])
        _demote_failed_models(ranks, has_failed, retry_number)

        model_indices = self._select_available_models(ranks, batch, backend)
        is_ineligible = ~is_eligible[model_indices, np.arange(len(model_indices))]
        branch_indices = model_indices + len(targets) * is_ineligible
        return dispatch_batch(batch, backend, self.kind, branch_indices, self._branches)

    def _evaluate_constraints(
        self, target: ModelRoute, estimate: CallEstimate, batch: TaskBatch, backend: RoutingBackend
    ) -> Bools:
        """Return whether `target` satisfies every constraint, for each task in `batch`."""
        config = self.choose
        uses_latency = config.prefer == "fastest" or config.max_latency_ms is not None
        if uses_latency and np.isnan(estimate.typical_latency_ms):
            setting = "prefer: fastest" if config.prefer == "fastest" else "max_latency_ms"
            raise InputError(
                f"`choose` with `{setting}` requires the latency of {target.model!r}, which is "
                "unknown. Supply it with --outcomes, or set it: "
                f"models: {{{target.model}: {{assume: {{latency_ms: 900}}}}}}"
            )
        model = backend.resolve_model(target.model, target.provider)
        max_latency_ms = np.inf if config.max_latency_ms is None else config.max_latency_ms
        max_cost_usd = np.inf if config.max_cost_usd is None else config.max_cost_usd
        violations: dict[str, Bools | bool] = {
            "its strengths do not include all of `needs`": not config.has_required_strengths(model),
            "its latency exceeds max_latency_ms": estimate.typical_latency_ms > max_latency_ms,
            "its estimated cost exceeds max_cost_usd": estimate.cost_usd > max_cost_usd,
            "the request exceeds its context window": ~estimate.fits_context_window,
        }
        is_eligible = np.ones(len(batch.rows), bool)
        for description, is_violated in violations.items():
            if np.any(is_violated):
                rows = batch.rows[is_eligible & is_violated]
                backend.add_trace_message(rows, partial(_describe_exclusion, target, description))
                is_eligible &= ~np.asarray(is_violated)
        return is_eligible

    def _rank_models(self, estimates: list[CallEstimate], is_eligible: Bools) -> Floats:
        """Rank each model for each task, lowest first. Ineligible ones come last, in list order."""
        list_indices = np.arange(len(estimates), dtype=np.float64)[:, None]
        if self.choose.prefer == "cheapest":
            costs_usd = [estimate.cost_usd for estimate in estimates]
            ranks = np.nan_to_num(costs_usd, nan=_UNKNOWN_COST_RANK)
        elif self.choose.prefer == "fastest":
            ranks = np.array([[estimate.typical_latency_ms] for estimate in estimates], np.float64)
        else:
            ranks = list_indices
        return np.where(is_eligible, ranks, _INELIGIBLE_RANK * (list_indices + 1))

    def _select_available_models(
        self, ranks: Floats, batch: TaskBatch, backend: RoutingBackend
    ) -> Ints:
        """Return each task's best-ranked model whose breaker is not open. Modifies `ranks`.

        If every breaker is open, the best-ranked model is returned, and the backend skips its call.
        """
        model_indices: Ints = ranks.argmin(axis=0)
        pending_indices = np.arange(len(model_indices))
        candidates = model_indices.copy()
        while len(pending_indices):
            is_open = np.zeros(len(pending_indices), bool)
            for model_index, indices in iter_groups(candidates):
                group = batch.select_tasks(pending_indices[indices])
                is_open[indices] = backend.is_breaker_open(group, self.choose.from_[model_index])
            model_indices[pending_indices[~is_open]] = candidates[~is_open]
            pending_indices = pending_indices[is_open]
            ranks[candidates[is_open], pending_indices] = np.inf
            has_candidate = np.isfinite(ranks[:, pending_indices]).any(axis=0)
            pending_indices = pending_indices[has_candidate]
            candidates = ranks[:, pending_indices].argmin(axis=0)
        return model_indices


def _demote_failed_models(ranks: Floats, has_failed: Bools, retry_number: int) -> None:
    """Set `ranks` to infinity where `has_failed`, in place.

    For a task on which every model has failed, the order is instead rotated by `retry_number`, so
    that further retries go round-robin.
    """
    all_failed = has_failed.all(axis=0)
    ordinal_ranks = ranks[:, all_failed].argsort(axis=0, kind="stable").argsort(axis=0)
    ranks[has_failed] = np.inf
    ranks[:, all_failed] = (ordinal_ranks - retry_number) % len(ranks)


def _describe_exclusion(target: ModelRoute, violation: str, row: int) -> str:
    return f"choose excludes {target.model}: {violation}"
