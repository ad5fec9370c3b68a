"""The route that replays a LiteLLM proxy config, and the policy that contains it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field, InstanceOf

from routecli.base import call_status
from routecli.base.arrays import Ints, iter_groups
from routecli.base.call_type import CallType
from routecli.base.errors import InputError
from routecli.base.formatting import format_list
from routecli.base.yaml_document import YamlDocument
from routecli.gateways.litellm.batch_planner import BatchPlanner, PreviewingBackend
from routecli.gateways.litellm.config import LiteLLMConfig
from routecli.gateways.litellm.cooldowns import CooldownTracker, DeploymentHealth
from routecli.gateways.litellm.deployment_targets import DeploymentTargets
from routecli.gateways.litellm.model_groups import GroupMember, ModelGroups
from routecli.gateways.litellm.request_walk import COOLDOWN_STATUS, PlannedCall, RequestPlan
from routecli.gateways.litellm.unsupported_settings import reject_unsupported_settings
from routecli.policy.backend import (
    RoutePath,
    RouteStep,
    RoutingBackend,
    TaskBatch,
    format_route_path,
)
from routecli.policy.route import Route
from routecli.policy.routes.model import ModelRoute
from routecli.policy.spec import Policy, PolicySpec

_CHAT_MODES = (None, CallType.CHAT.value, "completion", "responses")


class LiteLLMRoute(Route):
    """Routes each task by its `requested_model`, as the proxy with `config` would.

    Attributes:
        model_list: The routes of each entry of the config's `model_list`. A wildcard has none in
            advance, and neither has a deployment that serves no chat calls.
    """

    kind: ClassVar[str] = "litellm"
    is_policy_key: ClassVar[bool] = False

    config: InstanceOf[LiteLLMConfig]
    targets: InstanceOf[DeploymentTargets] = Field(repr=False)
    model_list: tuple[tuple[InstanceOf[ModelRoute], ...], ...]

    @cached_property
    def groups(self) -> ModelGroups:
        return ModelGroups(self.config)

    def get_child_routes(self) -> Sequence[Route]:
        return [route for routes in self.model_list for route in routes]

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        reject_unsupported_settings(self.config, self.targets.document)
        if not isinstance(backend, PreviewingBackend):
            raise TypeError(f"backend is {type(backend).__name__}, which cannot preview calls.")
        names, name_codes = self.find_requested_names(batch.rows, backend)
        planner = BatchPlanner(self.config, self.groups, self.targets, batch, backend)
        cooldowns = self._restore_cooldowns(int(batch.rows[0]), backend)
        plans, task_plans = planner.plan_tasks(names, name_codes, cooldowns)

        statuses = np.zeros(len(batch.rows), np.int16)
        for call_index in range(max(len(plan.calls) for plan in plans)):
            for call, indices in _group_by_call(plans, task_plans, call_index):
                route_path = (*batch.route_path, *self._build_route_path(call))
                tasks = replace(batch.select_tasks(indices), route_path=route_path)
                _trace_call(tasks, call, backend)
                statuses[indices] = planner.call_member(tasks, call.member)
        for plan_index, indices in iter_groups(task_plans):
            plan = plans[plan_index]
            if plan.backoff_s:
                backend.apply_backoff(batch.rows[indices], plan.backoff_s * 1000)
            if not plan.calls:
                statuses[indices] = plan.status
                _trace_rejection(batch.rows[indices], plan.status, backend)
        return statuses

    def find_requested_names(self, rows: Ints, backend: RoutingBackend) -> tuple[list[str], Ints]:
        """Return the distinct names that the tasks at `rows` request, and each task's index.

        A task with no `requested_model` requests the group that serves its recorded model.
        """
        requested = backend.tasks.get_label_column("requested_model")
        names = list(requested.names)
        name_codes = requested.codes[rows].astype(np.int32)
        unnamed_indices = np.flatnonzero(name_codes < 0)
        models = backend.tasks.get_label_column("model")
        for model_code, indices in iter_groups(models.codes[rows[unnamed_indices]]):
            name_codes[unnamed_indices[indices]] = len(names)
            model_name = models.names[model_code] if model_code >= 0 else None
            names.append(self._infer_requested_name(model_name, backend))
        return names, name_codes

    def _infer_requested_name(self, model_name: str | None, backend: RoutingBackend) -> str:
        """Return the name that a task with the recorded `model_name` must have requested."""
        if model_name in self.config.groups:
            return str(model_name)
        group_names = list(self.config.groups)
        if model_name:
            model_key = backend.resolve_model(model_name).key
            serving_groups = {
                deployment.model_name
                for deployment in self.config.model_list
                if backend.resolve_model(deployment.litellm_params.model).key == model_key
            }
            if len(serving_groups) == 1:
                return serving_groups.pop()
            if self.groups.find_own_members(model_name):
                return model_name
        if len(group_names) == 1 and not self.config.model_list[0].is_pattern:
            return group_names[0]
        subject = f"the tasks of model {model_name!r}" if model_name else "some tasks"
        raise InputError(
            f"{self.targets.document.path} routes by `requested_model`, which {subject} lack. Set "
            f"it to one of {format_list(group_names)}, or use --map requested_model=COLUMN."
        )

    def _restore_cooldowns(self, first_row: int, backend: PreviewingBackend) -> CooldownTracker:
        """Return the state before `first_row`, and register it as this batch's checkpoint."""
        checkpoints = backend.get_route_checkpoints(id(self))
        # A checkpoint from `first_row` on is from a pass that was discarded.
        previous_row = max((row for row in checkpoints if row < first_row), default=None)
        if previous_row is None:
            health = [DeploymentHealth() for _ in self.config.model_list]
        else:
            health = checkpoints[previous_row]
        checkpoints.clear()
        if previous_row is not None:
            checkpoints[previous_row] = health
        checkpoints[first_row] = deepcopy(health)
        return CooldownTracker(self.config, checkpoints[first_row])

    def _build_route_path(self, call: PlannedCall) -> RoutePath:
        index = call.member.deployment_index
        group_indices = self.config.groups[self.config.model_list[index].model_name]
        description = f"group {call.name}"
        if len(group_indices) > 1:
            description += f" (deployment {group_indices.index(index) + 1})"
        steps = [RouteStep(self.kind, index, description)]
        if call.hop_number:
            steps.insert(0, RouteStep("fallback", call.hop_number, f"fallback {call.hop_number}"))
        if call.retry_number:
            steps.append(RouteStep("retry", call.retry_number, f"retry {call.retry_number}"))
        return tuple(steps)


def build_litellm_policy(document: YamlDocument, name: str) -> Policy:
    """Build the policy called `name` from the LiteLLM config in `document`.

    A setting that cannot be replayed is rejected by the replay, so that `check` can list it.
    """
    config = document.parse_as(LiteLLMConfig)
    targets = DeploymentTargets(config, document)
    groups = ModelGroups(config)
    routes = []
    for index, deployment in enumerate(config.model_list):
        if deployment.is_pattern:
            targets.validate_pattern(index)
        members = _list_chat_members(config, groups, index)
        routes.append(tuple(map(targets.get_route, members)))
    route = LiteLLMRoute(config=config, targets=targets, model_list=tuple(routes))
    return Policy(name, PolicySpec(models=targets.model_specs, route=route), document)


def _list_chat_members(
    config: LiteLLMConfig, groups: ModelGroups, index: int
) -> Sequence[GroupMember]:
    """List the chat models that the deployment at `index` calls, if they are known in advance."""
    deployment = config.model_list[index]
    if deployment.is_pattern or deployment.model_info.mode not in _CHAT_MODES:
        return ()
    if deployment.is_auto_router:
        members = groups.find_own_members(deployment.model_name)
        return [member for member in members if member.router_index == index]
    return [GroupMember(index, deployment.litellm_params.model)]


def _group_by_call(
    plans: Sequence[RequestPlan], task_plans: Ints, call_index: int
) -> list[tuple[PlannedCall, Ints]]:
    """Group the indices of the tasks that have a call at `call_index` by that call."""
    calls = sorted({plan.calls[call_index] for plan in plans if call_index < len(plan.calls)})
    codes_by_call = {call: code for code, call in enumerate(calls)}
    plan_codes = [
        codes_by_call[plan.calls[call_index]] if call_index < len(plan.calls) else -1
        for plan in plans
    ]
    groups = iter_groups(np.array(plan_codes, np.int32)[task_plans])
    return [(calls[code], indices) for code, indices in groups if code >= 0]


def _trace_call(batch: TaskBatch, call: PlannedCall, backend: RoutingBackend) -> None:
    message = f"{format_route_path(batch.route_path)} → {call.member.model}"
    backend.add_trace_message(batch.rows, lambda _: message)


def _trace_rejection(rows: Ints, status: int, backend: RoutingBackend) -> None:
    """Explain why the tasks at `rows` end with `status` and no call."""
    reasons = {
        COOLDOWN_STATUS: "every deployment is cooling down",
        call_status.CONTEXT_OVERFLOW: "the request exceeds every deployment's max_input_tokens",
    }
    backend.add_trace_message(rows, lambda _: reasons.get(status, "no group serves this name"))
