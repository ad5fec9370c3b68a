"""Inject the outages, error rates, timeouts and slowdowns of `--faults`, by task timestamp."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from pydantic import Field, model_validator

from routecli.base import call_status
from routecli.base.arrays import Floats, Ints, make_constant_column
from routecli.base.config_model import (
    ConfigKeyError,
    ConfigModel,
    NonNegative,
    Positive,
    Proportion,
    TimestampS,
)
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_list, format_suggestion
from routecli.base.hashing import combine_hashes, draw_uniform
from routecli.base.timestamps import format_timestamp
from routecli.base.yaml_document import read_yaml_document
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.catalog.sources.genai_prices_source import is_known_provider, normalize_provider
from routecli.workload.tables import TaskTable

PROVIDER_OUTAGE_PREFIX = "down:"


class FaultSpec(ConfigModel):
    """An error or a slowdown. With neither `provider` nor `model`, it applies to every model."""

    provider: str | None = None
    model: str | None = None
    from_s: TimestampS | None = Field(None, alias="from")
    to_s: TimestampS | None = Field(None, alias="to")
    error: Annotated[int, Field(ge=400, le=599)] | Literal["timeout"] | None = None
    rate: Proportion = 1.0
    latency_ms: NonNegative = 0
    slowdown: Positive | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> FaultSpec:
        if (self.error is None) == (self.slowdown is None):
            actual = "neither" if self.error is None else "both"
            raise ValueError(
                f"a fault requires either `error`, such as 503, or `slowdown`, but has {actual}."
            )
        if self.from_s is not None and self.to_s is not None and self.to_s <= self.from_s:
            duration_s = self.to_s - self.from_s
            raise ConfigKeyError(
                "to", f"`to` must come after `from`, but the window lasts {duration_s:,.0f} s."
            )
        return self

    @property
    def has_window(self) -> bool:
        return self.from_s is not None or self.to_s is not None

    def find_window_rows(self, time_s: Floats) -> tuple[int, int]:
        """Return the start and end rows of the fault's time window in the ascending `time_s`."""
        if not self.has_window:
            return 0, len(time_s)
        from_s = self.from_s or -np.inf
        to_s = np.inf if self.to_s is None else self.to_s
        start, end = np.searchsorted(time_s, [from_s, to_s])
        return int(start), int(end)

    def matches_model(self, model: ModelInfo, catalog: ModelCatalog) -> bool:
        """Return whether the fault applies to `model`. `catalog` resolves the fault's model."""
        if self.provider is not None and normalize_provider(self.provider) != model.provider:
            return False
        return self.model is None or catalog.resolve_model(self.model).key == model.key


class FaultsFile(ConfigModel):
    """The file that `--faults` names."""

    faults: tuple[FaultSpec, ...]


def read_faults(source: str) -> tuple[FaultSpec, ...]:
    """Read `source`: a faults file, or `down:PROVIDER,...` for outages over the whole workload."""
    if not source.startswith(PROVIDER_OUTAGE_PREFIX):
        return read_yaml_document(Path(source)).parse_as(FaultsFile).faults
    providers = [name.strip() for name in source.removeprefix(PROVIDER_OUTAGE_PREFIX).split(",")]
    if not all(providers):
        raise InputError(f"--faults {source}: name a provider, as in down:anthropic,openai.")
    return tuple(FaultSpec.model_validate({"provider": name, "error": 503}) for name in providers)


class AttemptResult(msgspec.Struct, frozen=True):
    """The status of each call attempt, and the effect of faults on its latency."""

    status: Ints
    latency_ms: Floats  # The time until an injected or imputed failure, or NaN.
    slowdown: Floats  # The factor by which the call's latency is multiplied.


class FaultInjector(msgspec.Struct, frozen=True):
    """Applies `fault_specs` to the call attempts for `tasks`."""

    fault_specs: Sequence[FaultSpec]
    tasks: TaskTable
    catalog: ModelCatalog
    seed: int

    def inject_faults(
        self, model: ModelInfo, purpose: str, rows: Ints, attempt_numbers: Ints
    ) -> AttemptResult:
        """Apply the faults to one call of `model` for each of the ascending task `rows`.

        A random fault depends only on the task, `model`, `purpose` and the task's entry in
        `attempt_numbers`, so every policy is evaluated under the same faults.
        """
        status = np.zeros(len(rows), np.int16)
        latency_ms = np.full(len(rows), np.nan)
        slowdown = make_constant_column(1.0, len(rows))
        for fault_index, fault in enumerate(self.fault_specs):
            if not fault.matches_model(model, self.catalog):
                continue
            start, end = np.searchsorted(rows, fault.find_window_rows(self.tasks.time_s))
            indices = np.arange(start, end)
            if fault.rate < 1:
                keys = combine_hashes(self.tasks.key[rows[indices]], attempt_numbers[indices])
                draws = draw_uniform(keys, self.seed, f"fault:{fault_index}:{model.key}:{purpose}")
                indices = indices[draws < fault.rate]
            if fault.slowdown:
                slowdown = slowdown.copy()
                slowdown[indices] *= fault.slowdown
            elif fault.error:
                indices = indices[status[indices] == call_status.OK]  # The first error applies.
                status[indices] = call_status.TIMEOUT if fault.error == "timeout" else fault.error
                latency_ms[indices] = fault.latency_ms
        return AttemptResult(status, latency_ms, slowdown)

    def validate_faults(self, models: Iterable[ModelInfo]) -> list[Diagnostic]:
        """Return a warning for each fault that affects no task, or none of `models`.

        Such a fault would make a policy appear to survive an outage that was never simulated.

        Raises:
            InputError: A fault has a time window but a task has no timestamp, or a fault names an
                unknown model or provider.
        """
        models = list(models)
        diagnostics = []
        for fault_number, fault in enumerate(self.fault_specs, 1):
            diagnostics.append(self._validate_window(fault_number, fault))
            diagnostics.append(self._validate_target(fault_number, fault, models))
        return [diagnostic for diagnostic in diagnostics if diagnostic]

    def _validate_window(self, fault_number: int, fault: FaultSpec) -> Diagnostic | None:
        """Return a warning if no task falls in the time window of `fault`."""
        if not fault.has_window:
            return None
        time_s = self.tasks.time_s
        if undated_count := np.count_nonzero(np.isnan(time_s)):
            raise InputError(
                f"fault {fault_number} has a time window, but `timestamp` is missing from "
                f"{undated_count:,} of {len(time_s):,} tasks. Remove `from` and `to`, or add the "
                "timestamps."
            )
        start, end = fault.find_window_rows(time_s)
        if start != end:
            return None
        workload_start = format_timestamp(time_s[0])
        workload_end = format_timestamp(time_s[-1])
        return Diagnostic(
            "fault_window_empty",
            f"Fault {fault_number} has no effect: no task falls in its window (`from`, `to`). The "
            f"workload runs from {workload_start} to {workload_end}.",
            {"fault": fault_number, "workload_start": workload_start, "workload_end": workload_end},
        )

    def _validate_target(
        self, fault_number: int, fault: FaultSpec, models: Sequence[ModelInfo]
    ) -> Diagnostic | None:
        """Return a warning if `fault` applies to none of `models`."""
        if any(fault.matches_model(model, self.catalog) for model in models):
            return None
        field = "model" if fault.model else "provider"
        target = fault.model or fault.provider or ""
        used_names = sorted(
            {model.name if fault.model else model.provider for model in models} - {""}
        )
        reason = (
            f"{field} {target!r} is not among {format_list(used_names)}."
            f"{format_suggestion(target, used_names)}"
        )
        # A faults file may cover providers that this run does not use, but a typo is an error.
        if not self._has_known_target(fault):
            raise InputError(f"fault {fault_number} names an unknown model or provider: {reason}")
        return Diagnostic(
            "fault_target_unused",
            f"Fault {fault_number} has no effect: {reason}",
            {"fault": fault_number, "target": target, "used": used_names},
        )

    def _has_known_target(self, fault: FaultSpec) -> bool:
        """Return whether the catalog knows the `model` and the `provider` of `fault`."""
        if fault.model and not self.catalog.resolve_model(fault.model).prices:
            return False
        if not fault.provider or is_known_provider(fault.provider):
            return True
        user_models = map(self.catalog.resolve_model, self.catalog.list_user_model_names())
        return normalize_provider(fault.provider) in {model.provider for model in user_models}
