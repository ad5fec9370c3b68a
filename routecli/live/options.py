"""The configuration of a live run: budget, sample size, scoring and rate limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from routecli.base.errors import InputError
lazy from routecli.base.formatting import format_suggestion, truncate_repr
lazy from routecli.base.share_option import parse_share_option

GRADER_NAMES = ("exact", "contains", "regex", "numeric", "json", "tool-call")
ANY_PROVIDER = "*"
DEFAULT_CONCURRENCY = 8
DEFAULT_MAX_TOKENS = 4096
DEFAULT_OUTCOMES_FILE = "outcomes.jsonl"

# One limit for every provider, or a limit per provider or host with `ANY_PROVIDER` as the default.
type PerProviderLimit = float | Mapping[str, float]


@dataclass(frozen=True)
class Live:
    """The options of a live run.

    Attributes:
        budget_usd: The spending limit, including judge calls.
        sample: The number of tasks to send, or None for all. With `max_quality_drop` or
            `precision`, it is the maximum.
        grader: One of `GRADER_NAMES`, or None to infer a grader from each `reference`.
        judge: The model that scores the answers.
        max_tokens: An upper bound on each call's output token limit. By default, the limit
            follows the logged request and its answer.
        concurrency: The maximum number of calls in flight per provider.
        rpm: The maximum number of calls per minute per provider.
        timeout_s: The total timeout of each call.
        retries: The maximum number of retries per call after transient errors.
        dry_run: Whether to stop after the cost estimate.
        max_quality_drop: For `record`: stop sampling a model once it is decided whether its score
            is within this share of the control's, such as 0.02 or "2%".
        precision: For `record`: stop sampling a model once the half-width of its cost interval is
            at most this share of the cost, such as 0.1 or "10%".
    """

    budget_usd: float
    sample: int | None = None
    grader: str | None = None
    judge: str | None = None
    max_tokens: int | None = None
    concurrency: PerProviderLimit = DEFAULT_CONCURRENCY
    rpm: PerProviderLimit | None = None
    timeout_s: float = 120
    retries: int = 3
    dry_run: bool = False
    max_quality_drop: float | str | None = None
    precision: float | str | None = None

    @property
    def quality_margin(self) -> float | None:
        """`max_quality_drop` as a fraction."""
        return _parse_share("--max-quality-drop", self.max_quality_drop, example="2%")

    @property
    def cost_precision(self) -> float | None:
        """`precision` as a fraction."""
        return _parse_share("--precision", self.precision, example="10%")

    @property
    def has_stopping_rule(self) -> bool:
        return self.quality_margin is not None or self.cost_precision is not None

    def __post_init__(self) -> None:
        _validate_number("--max-quality-drop", self.quality_margin, min_value=0)
        _validate_number("--precision", self.cost_precision, min_value=0.001)
        _validate_number("--budget", self.budget_usd, min_value=0)
        _validate_number("--sample", self.sample, min_value=1)
        _validate_number("--max-tokens", self.max_tokens, min_value=1)
        _validate_number("--timeout", self.timeout_s, min_value=0.001)
        _validate_number("--retries", self.retries, min_value=0)
        for concurrency in normalize_provider_limits(self.concurrency).values():
            _validate_number("--concurrency", concurrency, min_value=1)
        for rpm in normalize_provider_limits(self.rpm).values():
            _validate_number("--rpm", rpm, min_value=0.001)
        if self.grader and self.grader not in GRADER_NAMES:
            hint = format_suggestion(self.grader, GRADER_NAMES) or (
                f" The graders are {', '.join(GRADER_NAMES)}. For a model, use --judge MODEL."
            )
            raise InputError(f"--grader {truncate_repr(self.grader)} is unknown.{hint}")


def normalize_provider_limits(limit: PerProviderLimit | None) -> dict[str, float]:
    """Convert `limit` to a mapping whose keys are lowercase names or `ANY_PROVIDER`."""
    if isinstance(limit, Mapping):
        return {name.lower(): value for name, value in limit.items()}
    return {} if limit is None else {ANY_PROVIDER: limit}


def _parse_share(flag: str, value: float | str | None, example: str) -> float | None:
    return None if value is None else parse_share_option(flag, value, example)


def _validate_number(flag: str, value: float | None, min_value: float) -> None:
    if value is not None and not min_value <= value < math.inf:
        raise InputError(
            f"{flag} is {truncate_repr(value)}. Expected a finite number of at least {min_value}."
        )
