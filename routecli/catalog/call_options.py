"""The request options that change a call's price or behavior without changing its model."""

from dataclasses import dataclass

from routecli.catalog.rates import ServiceTier

# The provider queues these calls, so their latency cannot be predicted.
DEFERRED_TIERS = (ServiceTier.BATCH, ServiceTier.FLEX)
EFFORT_SEPARATOR = ":effort="
_SECONDS_BY_SUFFIX = {"h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class CallOptions:
    """The options that a route sets. None keeps the request's own value.

    Attributes:
        cache_ttl_s: The lifetime of the prompt cache. 0 disables the cache.
        service_tier: The processing tier.
        reasoning_effort: The reasoning effort, in lower case.
    """

    cache_ttl_s: float | None = None
    service_tier: ServiceTier | None = None
    reasoning_effort: str | None = None

    def __bool__(self) -> bool:
        return self != NO_OPTIONS

    def to_policy_keys(self) -> dict[str, str]:
        """Return the options that are set, as the keys and values of a `model` route."""
        values = {
            "cache_ttl": None if self.cache_ttl_s is None else format_cache_ttl(self.cache_ttl_s),
            "service_tier": None if self.service_tier is None else self.service_tier.name.lower(),
            "reasoning_effort": self.reasoning_effort,
        }
        return {key: value for key, value in values.items() if value is not None}

    def qualify_name(self, name: str) -> str:
        """Append any effort to a model's `name` or key, as in `gpt-5:effort=low`.

        Only the effort changes a model's answers, so only it separates their outcomes.
        """
        return name + EFFORT_SEPARATOR + self.reasoning_effort if self.reasoning_effort else name

    def format_suffix(self) -> str:
        """Format the options to follow a model's name, as in ` (cache_ttl: 1h)`, or return ""."""
        text = ", ".join(f"{key}: {value}" for key, value in self.to_policy_keys().items())
        return f" ({text})" if text else ""


NO_OPTIONS = CallOptions()


def split_effort_suffix(name: str) -> tuple[str, str | None]:
    """Split `name`, such as `gpt-5:effort=low`, into a model's name and an optional effort."""
    model_name, separator, effort = name.partition(EFFORT_SEPARATOR)
    return model_name, effort if separator else None


def parse_cache_ttl_s(text: str) -> float | None:
    """Convert `text`, such as `5m`, `1h` or `none`, to seconds. Return None if it is invalid."""
    if text == "none":
        return 0
    digits = text[:-1]
    if not (digits.isdecimal() and len(digits) < 10 and text[-1] in _SECONDS_BY_SUFFIX):
        return None
    return int(digits) * _SECONDS_BY_SUFFIX[text[-1]]


def format_cache_ttl(ttl_s: float) -> str:
    """Format `ttl_s` in the largest unit that divides it, or as `none` for 0."""
    if not ttl_s:
        return "none"
    for suffix, seconds in _SECONDS_BY_SUFFIX.items():
        if ttl_s % seconds == 0:
            return f"{ttl_s // seconds:.0f}{suffix}"
    return f"{ttl_s:g}s"
