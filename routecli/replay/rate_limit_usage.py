"""How close the calls of a replay come to each model's rate limits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from routecli.base.arrays import Ints
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count
from routecli.catalog.model import ModelInfo
from routecli.catalog.rate_limits import LimitName, find_metering
from routecli.forecast.call_prediction import CallPrediction
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.replay.attempts import AttemptBatch
from routecli.replay.rate_limits.demand import (
    Demand,
    get_limiter_key,
    get_max_tokens,
    has_arrival_time,
    meter_calls,
)
from routecli.results.report import RateLimitUsage
lazy from routecli.replay.rate_limits.quotas import build_quotas, convert_to_us


@dataclass
class _OfferedLoad:
    """The calls that are sent to one model with limits, without the retries of rejected calls."""

    model: ModelInfo
    outcome_index: OutcomeIndex
    rejected_count: int = 0
    untimed_count: int = 0
    unknown_token_count: int = 0
    lacks_max_tokens: bool = False
    task_parts: list[Ints] = field(default_factory=list)
    demand_parts: list[dict[LimitName, Demand]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._was_rejected = np.zeros(len(self.outcome_index.workload.tasks), bool)

    def add_attempt(self, attempt: AttemptBatch) -> None:
        rows = attempt.tasks
        statuses = attempt.result.status
        is_first = ~self._was_rejected[rows]
        if (is_rejected := attempt.is_rate_limited) is not None:
            self.rejected_count += int(np.count_nonzero(is_rejected))
            self._was_rejected[rows[is_rejected]] = True
            statuses = statuses * ~is_rejected  # A rejected call has the demand of a success.
        prediction = CallPrediction(
            self.outcome_index, attempt.call_context, rows, correct_branch_bias=False
        )
        calls = meter_calls(prediction, statuses)
        is_counted = calls.is_metered & is_first
        is_timed = has_arrival_time(self.outcome_index.workload, rows)
        self.untimed_count += int(np.count_nonzero(~is_timed))
        self.unknown_token_count += int(np.count_nonzero(calls.has_unknown_tokens & is_counted))
        self.lacks_max_tokens |= get_max_tokens(attempt.call_context.model) is None
        self.task_parts.append(rows[is_counted])
        self.demand_parts.append(
            {
                name: Demand(demand.required[is_counted], demand.consumed[is_counted])
                for name, demand in calls.demands.items()
            }
        )

    def summarize_usage(self) -> RateLimitUsage:
        """Find the limit that the load reaches first, and the multiple at which it does."""
        rows = np.concatenate(self.task_parts)
        time_order = np.argsort(rows, kind="stable")
        times_us = convert_to_us(self.outcome_index.workload.tasks.time_s[rows[time_order]])
        usage = RateLimitUsage(self.rejected_count)
        for name, quota in build_quotas(self.model).items():
            demands = [part[name] for part in self.demand_parts]
            required = np.concatenate([demand.required for demand in demands])[time_order]
            consumed = np.concatenate([demand.consumed for demand in demands])[time_order]
            if not required.any():
                continue
            multiple = quota.compute_traffic_multiple(times_us, required, consumed)
            if usage.traffic_multiple is None or multiple < usage.traffic_multiple:
                usage = RateLimitUsage(self.rejected_count, name, int(quota.limit), multiple)
        return usage

    def iter_warnings(self) -> Iterator[Diagnostic]:
        """Warn where the load is a lower bound."""
        name = self.model.name
        if self.untimed_count:
            yield Diagnostic(
                "rate_limits_not_applied",
                f"The limits of {name} were not applied to "
                f"{format_count(self.untimed_count, 'row')} with no `timestamp` or with the totals "
                "of many calls. Replay a log with one timestamped row per call.",
                {"model": name, "row_count": self.untimed_count},
            )
        if not self.demand_parts[0].keys() - {"rpm"}:
            return
        if self.unknown_token_count:
            yield Diagnostic(
                "rate_limit_tokens_unknown",
                f"The use of the token limits of {name} is a lower bound: a token count is "
                f"missing for {format_count(self.unknown_token_count, 'call')}.",
                {"model": name, "call_count": self.unknown_token_count},
            )
        metering = find_metering(self.model.provider, self.model.key)
        if self.lacks_max_tokens and metering.reservation != "none":
            yield Diagnostic(
                "rate_limit_max_tokens_unknown",
                f"The use of the token limits of {name} is a lower bound: its provider reserves "
                "`max_tokens`, and the output length was used instead. Set "
                "`params: {max_tokens: N}` in the model's entry.",
                {"model": name, "provider": self.model.provider},
            )


def summarize_rate_limits(
    attempts: Iterable[AttemptBatch], outcome_index: OutcomeIndex
) -> tuple[dict[tuple[str, str], RateLimitUsage], list[Diagnostic]]:
    """Return the usage of each model with limits among `attempts`, by limiter key, and warnings."""
    attempts_by_key: dict[tuple[str, str], list[AttemptBatch]] = defaultdict(list)
    for attempt in attempts:
        if attempt.call_context.model.limits and attempt.earlier_attempt_rows is None:
            attempts_by_key[get_limiter_key(attempt.call_context.model)].append(attempt)
    usage_by_key = {}
    warnings: list[Diagnostic] = []
    for key, model_attempts in sorted(attempts_by_key.items()):
        load = _OfferedLoad(model_attempts[0].call_context.model, outcome_index)
        for attempt in model_attempts:
            load.add_attempt(attempt)
        usage_by_key[key] = load.summarize_usage()
        warnings += load.iter_warnings()
    return usage_by_key, warnings
