"""The calls that LiteLLM's router makes for one request: retries, then `order`, then fallbacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from routecli.base import call_status
from routecli.gateways.litellm.config import LiteLLMConfig
from routecli.gateways.litellm.cooldowns import CooldownTracker
from routecli.gateways.litellm.error_classes import find_policy_value, is_transient
from routecli.gateways.litellm.model_groups import GroupMember, ModelGroups

UNKNOWN_NAME_STATUS = 400
# The status of a request whose deployments are all cooling down.
COOLDOWN_STATUS = call_status.BREAKER_OPEN
_FINAL_STATUSES = (call_status.OK, call_status.PENDING)
_AUTHENTICATION_ERRORS = (401, 403)
_INITIAL_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 8.0
_MEAN_JITTER_S = 0.375


class PlannedCall(NamedTuple):
    """One call to `member`, for the group `name`.

    Attributes:
        hop_number: The number of fallback groups and `order` levels entered so far.
        retry_number: The number of earlier attempts in this hop.
    """

    member: GroupMember
    name: str
    hop_number: int = 0
    retry_number: int = 0


class RequestPlan(NamedTuple):
    """The calls of one request, its final status, and its total wait between retries."""

    calls: tuple[PlannedCall, ...]
    status: int
    backoff_s: float = 0


class RequestOracle(Protocol):
    """The facts about one request that decide its calls."""

    def fits_context_window(self, member: GroupMember) -> bool: ...

    def select_member(self, members: Sequence[GroupMember], call_index: int) -> GroupMember:
        """Apply the routing strategy to `members`, for the request's call at `call_index`."""

    def get_status(self, member: GroupMember, earlier_calls: Sequence[PlannedCall]) -> int:
        """Return the status of a call to `member` that follows `earlier_calls`."""


def _get_order(config: LiteLLMConfig, member: GroupMember) -> int | None:
    return config.model_list[member.deployment_index].litellm_params.order


def filter_by_order(
    config: LiteLLMConfig, members: Sequence[GroupMember], order: int | None = None
) -> Sequence[GroupMember]:
    """Return those of `members` that have `order`, which defaults to their lowest."""
    if order is None and len(members) == 1:
        return members
    orders = [_get_order(config, member) for member in members]
    if order is None:
        order = min((value for value in orders if value is not None), default=None)
    return [member for member, value in zip(members, orders, strict=True) if value == order]


@dataclass(slots=True)
class RequestWalk:
    """Plans one request for `requested_name`, and updates `cooldowns` with its calls.

    All of the request's calls count as made at its arrival time, `time_s`.
    """

    config: LiteLLMConfig
    groups: ModelGroups
    cooldowns: CooldownTracker
    oracle: RequestOracle
    requested_name: str
    time_s: float
    _calls: list[PlannedCall] = field(default_factory=list)
    _visited_hops: set[tuple[str, int | None]] = field(default_factory=set)
    _backoff_s: float = 0

    def plan_request(self) -> RequestPlan:
        status = self._walk_group(self.requested_name, order=None, depth=0)
        return RequestPlan(tuple(self._calls), status, self._backoff_s)

    def _walk_group(self, name: str, order: int | None, depth: int) -> int:
        """Try the group `name` at `order`, then its fallbacks depth-first, and return the status.

        If every fallback fails, the status is that of the group itself.
        """
        self._visited_hops.add((name, order))
        call_count = len(self._calls)
        status = self._call_with_retries(name, order)
        if status in _FINAL_STATUSES or depth >= self.config.settings.max_fallbacks:
            return status
        if order is None and len(self._calls) > call_count:
            order = _get_order(self.config, self._calls[call_count].member)
        for hop in self._list_next_hops(name, order, status):
            if hop not in self._visited_hops:
                hop_status = self._walk_group(*hop, depth + 1)
                if hop_status in _FINAL_STATUSES:
                    return hop_status
        return status

    def _list_next_hops(
        self, name: str, order: int | None, status: int
    ) -> list[tuple[str, int | None]]:
        """List the (name, order) pairs to try after `name` failed with `status` at `order`."""
        lookup_names = (name, self.requested_name)
        if status == call_status.CONTEXT_OVERFLOW:
            targets = self.groups.find_context_window_fallbacks(lookup_names)
            if targets is not None:
                return [(target, None) for target in targets]
        members = self.groups.find_own_members(name)
        all_orders = {_get_order(self.config, member) for member in members}
        orders = sorted(value for value in all_orders if value is not None)
        later_orders = orders[1:] if order is None else [value for value in orders if value > order]
        return [
            *((name, later_order) for later_order in later_orders),
            *((target, None) for target in self.groups.find_fallbacks(lookup_names)),
        ]

    def _call_with_retries(self, name: str, order: int | None) -> int:
        """Call the group `name` at `order` until a call succeeds or no retry remains."""
        members = self.groups.find_members(name)
        if not members:
            return UNKNOWN_NAME_STATUS
        rejecting_members: set[GroupMember] = set()
        status, member = self._call_group(name, order, 0, rejecting_members)
        if status in _FINAL_STATUSES:
            return status
        policy_limit = self._find_policy_retry_limit(name, status)
        retry_limit = self._get_retry_limit(member) if policy_limit is None else policy_limit
        if not retry_limit or (policy_limit is None and not self._should_retry(members, status)):
            return status

        self._wait_before_retry(members, 0)
        for retry_index in range(retry_limit):
            if member and not is_transient(status):
                rejecting_members.add(member)
            status, member = self._call_group(name, order, retry_index + 1, rejecting_members)
            if status in _FINAL_STATUSES:
                break
            if policy_limit is None and not self._should_retry(members, status):
                break
            self._wait_before_retry(members, retry_index)
        return status

    def _call_group(
        self, name: str, order: int | None, retry_number: int, avoided_members: set[GroupMember]
    ) -> tuple[int, GroupMember | None]:
        """Select a deployment of `name` and call it. The member is None if none is eligible."""
        members: Sequence[GroupMember] = self._list_healthy(self.groups.find_members(name))
        if members and self.config.settings.enable_pre_call_checks:
            members = list(filter(self.oracle.fits_context_window, members))
            if not members:
                return call_status.CONTEXT_OVERFLOW, None
        members = filter_by_order(self.config, members, order)
        if not members:
            return COOLDOWN_STATUS, None
        if avoided_members:
            members = [member for member in members if member not in avoided_members] or members

        member = self.oracle.select_member(members, len(self._calls))
        status = self.oracle.get_status(member, self._calls)
        self._calls.append(PlannedCall(member, name, len(self._visited_hops) - 1, retry_number))
        if status in _FINAL_STATUSES:
            self.cooldowns.health[member.deployment_index].count_calls(self.time_s)
        else:
            has_fallback = bool(self.groups.find_fallbacks((name,)))
            self.cooldowns.record_failure(
                member.deployment_index, status, self.time_s, has_fallback
            )
        return status, member

    def _list_healthy(self, members: Sequence[GroupMember]) -> list[GroupMember]:
        health = self.cooldowns.health
        return [
            member
            for member in members
            if health[member.deployment_index].cooldown_end_s <= self.time_s
        ]

    def _find_policy_retry_limit(self, name: str, status: int) -> int | None:
        """Return the number of retries that a retry policy gives the group `name` for `status`."""
        settings = self.config.settings
        policy = settings.model_group_retry_policy.get(name, settings.retry_policy)
        retry_limit = find_policy_value(policy, status, "Retries")
        return policy.get("DefaultRetries") if retry_limit is None else retry_limit

    def _get_retry_limit(self, failed_member: GroupMember | None) -> int:
        if failed_member:
            params = self.config.model_list[failed_member.deployment_index].litellm_params
            if params.num_retries is not None:
                return params.num_retries
        return self.config.settings.num_retries

    def _should_retry(self, members: Sequence[GroupMember], status: int) -> bool:
        """Return whether the group with `members` is retried after `status`, with no policy."""
        if status in _AUTHENTICATION_ERRORS:
            is_retryable = len(members) > 1
        else:
            is_retryable = is_transient(status) or status == COOLDOWN_STATUS
        return is_retryable and bool(self._list_healthy(members))

    def _wait_before_retry(self, members: Sequence[GroupMember], exponent: int) -> None:
        """Add a backoff delay, unless the group has several `members` and one is healthy."""
        if len(members) == 1 or not self._list_healthy(members):
            delay_s = max(_INITIAL_BACKOFF_S * 2**exponent, self.config.settings.retry_after)
            self._backoff_s += min(delay_s, _MAX_BACKOFF_S) + _MEAN_JITTER_S
