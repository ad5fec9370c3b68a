"""LiteLLM's cooldowns, which take a failing deployment out of its group for a few seconds."""

import math
from dataclasses import dataclass, field

from routecli.gateways.litellm.config import WILDCARD, LiteLLMConfig
from routecli.gateways.litellm.error_classes import find_policy_value, get_http_code, is_transient

SECONDS_PER_MINUTE = 60
_DEFAULT_COOLDOWN_S = 5.0
_DEFAULT_ALLOWED_FAILS = 3
_COUNTED_CLIENT_ERRORS = (401, 402, 404, 408, 429)
_MAX_FAILURE_RATE = 0.5
_MIN_CALL_COUNT = 5
# A group's only deployment cools down after this many calls in a minute, if all have failed.
_MIN_SINGLE_DEPLOYMENT_CALL_COUNT = 1000
_POLICY_SUFFIX = "AllowedFails"


@dataclass(slots=True)
class DeploymentHealth:
    """The counters of one deployment.

    Attributes:
        cooldown_end_s: The time until which the deployment receives no calls.
        minute: The clock minute that `call_count` and `failure_count` refer to.
        fail_counters: The count and expiry time of each `allowed_fails` counter, by the HTTP code
            that has its own limit, or by None.
    """

    cooldown_end_s: float = -math.inf
    minute: float = -math.inf
    call_count: int = 0
    failure_count: int = 0
    fail_counters: dict[int | None, tuple[int, float]] = field(default_factory=dict)

    def count_calls(self, time_s: float, call_count: int = 1) -> None:
        """Add `call_count` calls to the minute of `time_s`."""
        minute = time_s // SECONDS_PER_MINUTE
        if minute != self.minute:
            self.minute = minute
            self.call_count = 0
            self.failure_count = 0
        self.call_count += call_count

    def increment_fail_counter(self, key: int | None, time_s: float, ttl_s: float) -> int:
        """Increment and return the counter `key`, which expires `ttl_s` after its first failure."""
        count, expiry_s = self.fail_counters.get(key, (0, -math.inf))
        if time_s >= expiry_s:
            count = 0
            expiry_s = time_s + ttl_s
        self.fail_counters[key] = (count + 1, expiry_s)
        return count + 1


@dataclass(frozen=True)
class CooldownTracker:
    """Applies the cooldown rules of `config` to `health`, which has one item per deployment."""

    config: LiteLLMConfig
    health: list[DeploymentHealth]

    def record_failure(self, index: int, status: int, time_s: float, has_fallback: bool) -> None:
        """Count a call of the deployment at `index` that failed with `status` at `time_s`.

        `has_fallback` is whether the name that the call was made for has any `fallbacks`.
        """
        health = self.health[index]
        health.count_calls(time_s)
        health.failure_count += 1
        cooldown_s = self._get_cooldown_s(index)
        if cooldown_s and self._should_cool_down(index, status, time_s, has_fallback):
            health.cooldown_end_s = time_s + cooldown_s

    def _get_cooldown_s(self, index: int) -> float:
        """Return the length of a cooldown, which is 0 if the deployment has none."""
        deployment = self.config.model_list[index]
        if self.config.settings.disable_cooldowns or WILDCARD in deployment.model_name:
            return 0
        for section in (deployment.model_info, deployment.litellm_params):
            if section.cooldown_time is not None:
                return section.cooldown_time
        return self.config.settings.cooldown_time or _DEFAULT_COOLDOWN_S

    def _should_cool_down(self, index: int, status: int, time_s: float, has_fallback: bool) -> bool:
        settings = self.config.settings
        deployment = self.config.model_list[index]
        info = deployment.model_info
        code = get_http_code(status)
        deployment_limit = find_policy_value(info.allowed_fails_policy, status, _POLICY_SUFFIX)
        router_limit = find_policy_value(settings.allowed_fails_policy, status, _POLICY_SUFFIX)
        if code < 500 and code not in _COUNTED_CLIENT_ERRORS and deployment_limit is None:
            return False
        is_single = len(self.config.groups[deployment.model_name]) == 1
        if is_single and code == 402 and deployment_limit is None:
            return False

        limits = (deployment_limit, info.allowed_fails, router_limit, settings.allowed_fails)
        has_policy = (info.allowed_fails_policy, settings.allowed_fails_policy) != (None, None)
        if not has_policy and all(limit is None for limit in limits):
            return self._exceeds_default_limits(self.health[index], status, is_single)
        has_class_limit = deployment_limit is not None or (
            router_limit is not None and info.allowed_fails is None
        )
        if is_single and not has_fallback and not has_class_limit:
            return False
        allowed_fails = next((n for n in limits if n is not None), _DEFAULT_ALLOWED_FAILS)
        counter_key = None if deployment_limit is None else code
        ttl_s = self._get_cooldown_s(index)
        return self.health[index].increment_fail_counter(counter_key, time_s, ttl_s) > allowed_fails

    @staticmethod
    def _exceeds_default_limits(health: DeploymentHealth, status: int, is_single: bool) -> bool:
        """Apply the rules for a config that sets no `allowed_fails`."""
        if not is_transient(status):
            return True
        failure_rate = health.failure_count / health.call_count
        if is_single:
            return failure_rate == 1 and health.call_count >= _MIN_SINGLE_DEPLOYMENT_CALL_COUNT
        has_enough_calls = health.call_count >= _MIN_CALL_COUNT
        return status == 429 or (has_enough_calls and failure_rate > _MAX_FAILURE_RATE)
