"""Plans the calls of a batch of tasks in time order, from previews of their statuses."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, Protocol, runtime_checkable

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Floats, Ints, fill_missing_timestamps, iter_groups
from routecli.base.errors import InputError
from routecli.base.hashing import draw_uniform
from routecli.catalog.model import ModelInfo
from routecli.gateways.litellm.config import LiteLLMConfig
from routecli.gateways.litellm.cooldowns import SECONDS_PER_MINUTE, CooldownTracker
from routecli.gateways.litellm.deployment_targets import DeploymentTargets
from routecli.gateways.litellm.model_groups import GroupMember, ModelGroups
from routecli.gateways.litellm.request_walk import (
    PlannedCall,
    RequestPlan,
    RequestWalk,
    filter_by_order,
)
from routecli.gateways.litellm.strategies import compute_selection_weights
from routecli.policy.backend import RoutingBackend, TaskBatch
from routecli.policy.endpoint import ModelTarget
from routecli.policy.route import reject_aggregate_rows
from routecli.policy.routes.split import sample_weighted_indices


@runtime_checkable
class PreviewingBackend(RoutingBackend, Protocol):
    """A backend that can tell how a call would end, which only a replay can.

    A cooldown depends on the calls of earlier tasks in the same batch. A plan reads a preview only
    for a call that it then makes, so it uses nothing that the real router could not know.
    """

    def preview_call(self, batch: TaskBatch, target: ModelTarget, earlier_call_count: int) -> Ints:
        """Return the statuses of a call after `earlier_call_count` calls to the same model."""

    def preview_rate_limits(
        self, batch: TaskBatch, target: ModelTarget, statuses: Ints
    ) -> Callable[[int], bool] | None:
        """Return a function that plans a call for a row, and returns whether a limit rejects it.

        It must be called once for each call, in time order. `statuses` are from `preview_call`.
        The result is None if no limit applies to `target`.
        """

    def get_route_checkpoints(self, route_key: int) -> dict[int, Any]:
        """Return a dictionary that persists across the windows and passes of one replay."""


class BatchPlanner:
    """Plans every task of `batch`. It is the `RequestOracle` of the task that it is planning."""

    def __init__(
        self,
        config: LiteLLMConfig,
        groups: ModelGroups,
        targets: DeploymentTargets,
        batch: TaskBatch,
        backend: PreviewingBackend,
    ) -> None:
        self._config = config
        self._groups = groups
        self._targets = targets
        self._batch = batch
        self._backend = backend
        self._times_s = fill_missing_timestamps(backend.tasks.time_s)[batch.rows]
        self._input_tokens = backend.tasks.input_tokens[batch.rows]
        self._task_index = 0
        self._models: dict[GroupMember, ModelInfo] = {}
        self._draws: dict[int, Floats] = {}
        self._previews: dict[tuple[GroupMember, int], Ints] = {}
        self._limit_checks: dict[tuple[GroupMember, int], list[Callable[[int], bool]]] = {}
        self._thresholds: dict[tuple[GroupMember, ...], list[float]] = {}

    def plan_tasks(
        self, names: Sequence[str], name_codes: Ints, cooldowns: CooldownTracker
    ) -> tuple[list[RequestPlan], Ints]:
        """Plan each task, whose requested name is `names[name_codes[i]]`, updating `cooldowns`.

        Returns:
            The distinct plans, and each task's index among them.
        """
        if result := self._plan_without_failures(names, name_codes, cooldowns):
            return result
        plan_indices: dict[RequestPlan, int] = {}
        task_plans = []
        requests = zip(name_codes.tolist(), self._times_s.tolist(), strict=True)
        for task_index, (name_code, time_s) in enumerate(requests):
            self._task_index = task_index
            name = names[name_code]
            walk = RequestWalk(self._config, self._groups, cooldowns, self, name, time_s)
            task_plans.append(plan_indices.setdefault(walk.plan_request(), len(plan_indices)))
        return list(plan_indices), np.array(task_plans, np.int32)

    def call_member(
        self, batch: TaskBatch, member: GroupMember, preview_after: int | None = None
    ) -> Ints:
        """Call `member` for `batch`, or preview its call after `preview_after` earlier ones."""
        statuses = np.empty(len(batch.rows), np.int16)
        for indices, tasks, target in self._iter_targets(batch, member):
            if preview_after is None:
                statuses[indices] = self._backend.call_model(tasks, target)
            else:
                statuses[indices] = self._backend.preview_call(tasks, target, preview_after)
        return statuses

    def _iter_targets(
        self, batch: TaskBatch, member: GroupMember
    ) -> Iterator[tuple[Ints, TaskBatch, ModelTarget]]:
        """Yield each target that `member` has for `batch`, after its tasks' indices and tasks."""
        self._resolve_model(member)
        route = self._targets.get_route(member)
        timeout_s = self._config.get_timeout_s(self._config.model_list[member.deployment_index])
        batch = replace(batch, timeout_ms=timeout_s and timeout_s * 1000)
        # A caller's own `reasoning_effort` overrides the deployment's.
        effort_codes = self._backend.tasks.get_label_column("reasoning_effort").codes[batch.rows]
        is_forced = "reasoning_effort" in self._targets.get_forced_params(member)
        is_overridden = (effort_codes >= 0) & bool(route.reasoning_effort and not is_forced)
        if route.options.cache_ttl_s:
            reject_aggregate_rows(batch, self._backend, "`cache_control_injection_points`")
        for has_own_effort, indices in iter_groups(is_overridden.astype(np.int8)):
            target = (
                route.model_copy(update={"reasoning_effort": None}) if has_own_effort else route
            )
            yield indices, batch.select_tasks(indices), target

    def fits_context_window(self, member: GroupMember) -> bool:
        return not self._input_tokens[self._task_index] > self._get_max_input_tokens(member)

    def select_member(self, members: Sequence[GroupMember], call_index: int) -> GroupMember:
        if len(members) == 1:
            return members[0]
        key = tuple(members)
        if key not in self._thresholds:
            weights = self._compute_weights(members)
            self._thresholds[key] = [total / sum(weights) for total in accumulate(weights[:-1])]
        draw = self._get_draws(call_index)[self._task_index]
        return members[bisect_right(self._thresholds[key], draw)]

    def get_status(self, member: GroupMember, earlier_calls: Sequence[PlannedCall]) -> int:
        model_key = self._resolve_model(member).key
        call_count = sum(self._models[call.member].key == model_key for call in earlier_calls)
        if (member, call_count) not in self._previews:
            statuses = self.call_member(self._batch, member, call_count)
            self._previews[member, call_count] = statuses
            self._limit_checks[member, call_count] = [
                check
                for indices, tasks, target in self._iter_targets(self._batch, member)
                if (check := self._backend.preview_rate_limits(tasks, target, statuses[indices]))
            ]
        for is_rejected in self._limit_checks[member, call_count]:
            if is_rejected(int(self._batch.rows[self._task_index])):
                return 429
        return int(self._previews[member, call_count][self._task_index])

    def _plan_without_failures(
        self, names: Sequence[str], name_codes: Ints, cooldowns: CooldownTracker
    ) -> tuple[list[RequestPlan], Ints] | None:
        """Plan all tasks at once if the first call of each succeeds, or else return None."""
        if any(health.cooldown_end_s > self._times_s[0] for health in cooldowns.health):
            return None
        plans: list[RequestPlan] = []
        task_plans = np.empty(len(name_codes), np.int32)
        for name_code, indices in iter_groups(name_codes):
            name = names[name_code]
            members = filter_by_order(self._config, self._groups.find_members(name))
            if not members or self._has_oversized_request(members, indices):
                return None
            draws = self._get_draws(0)[indices] if len(members) > 1 else np.zeros(len(indices))
            choices = sample_weighted_indices(self._compute_weights(members), draws)
            for member_index, chosen in iter_groups(choices):
                member = members[member_index]
                if self._resolve_model(member).limits:
                    return None
                statuses = self.call_member(self._batch.select_tasks(indices[chosen]), member, 0)
                if call_status.has_failed(statuses).any():
                    return None
                task_plans[indices[chosen]] = len(plans)
                plans.append(RequestPlan((PlannedCall(member, name),), call_status.OK))

        # Only the calls of the last minute can affect a later batch.
        last_time_s = float(self._times_s[-1])
        is_recent = self._times_s // SECONDS_PER_MINUTE == last_time_s // SECONDS_PER_MINUTE
        for plan_index, indices in iter_groups(task_plans[is_recent]):
            deployment_index = plans[plan_index].calls[0].member.deployment_index
            cooldowns.health[deployment_index].count_calls(last_time_s, len(indices))
        return plans, task_plans

    def _has_oversized_request(self, members: Sequence[GroupMember], indices: Ints) -> bool:
        """Return whether the pre-call checks exclude one of `members` for a task at `indices`."""
        if not self._config.settings.enable_pre_call_checks:
            return False
        max_input_tokens = min(map(self._get_max_input_tokens, members))
        return bool((self._input_tokens[indices] > max_input_tokens).any())

    def _get_max_input_tokens(self, member: GroupMember) -> float:
        info = self._config.model_list[member.deployment_index].model_info
        return info.max_input_tokens or self._resolve_model(member).context_window or np.inf

    def _compute_weights(self, members: Sequence[GroupMember]) -> list[float]:
        weights = compute_selection_weights(self._config, members)
        if np.count_nonzero(weights) > 1:
            reject_aggregate_rows(self._batch, self._backend, "a group with several deployments")
        return weights

    def _get_draws(self, call_index: int) -> Floats:
        """Return each task's uniform draw for its call at `call_index`."""
        if call_index not in self._draws:
            task_keys = self._backend.tasks.key[self._batch.rows]
            salt = f"litellm:{call_index}"
            self._draws[call_index] = draw_uniform(task_keys, self._backend.seed, salt)
        return self._draws[call_index]

    def _resolve_model(self, member: GroupMember) -> ModelInfo:
        """Return the catalog entry of `member`, or raise `InputError` if it has no price."""
        if member not in self._models:
            model = self._backend.resolve_model(self._targets.get_route(member).model)
            if not model.prices:
                group_name = self._config.model_list[member.deployment_index].model_name
                raise InputError(
                    f"the model group {group_name!r} sends requests to {model.name!r}, which has "
                    "no price. Set its prices in a --models file."
                )
            self._models[member] = model
        return self._models[member]
