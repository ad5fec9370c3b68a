"""The best prompt-cache lifetime for the workload, or for each value of one label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from routecli.analysis.savings.changes import Change
from routecli.analysis.savings.replays import ChangeReplayer
from routecli.analysis.savings.segments import Segmenter
from routecli.base.arrays import Floats, has_any
from routecli.catalog.call_options import format_cache_ttl
from routecli.catalog.model import ModelInfo
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.policy.offered_options import list_cache_ttls_s

# Separate settings by label must raise the saving by this factor over a simpler choice.
_MIN_GAIN_FACTOR = 1.02
_MIN_GROUP_SAVING_USD = 1e-9


class _LifetimeTrial(msgspec.Struct, frozen=True):
    """One lifetime, replayed on every model that offers it.

    Attributes:
        uncached_savings_usd: The part of `task_savings_usd` on tasks that used no cache.
    """

    change: Change
    task_savings_usd: Floats
    uncached_savings_usd: Floats

    def build_change(self, saving_usd: float, uncached_saving_usd: float) -> Change:
        """Return `change`, as a `prompt_cache` if most of `saving_usd` is from uncached tasks."""
        is_turned_on = uncached_saving_usd > saving_usd / 2
        return replace(self.change, kind="prompt_cache") if is_turned_on else self.change


def find_cache_changes(segmenter: Segmenter, replayer: ChangeReplayer) -> list[Change]:
    """Replay each lifetime once, and choose among them by the savings of their tasks."""
    trials = list(_iter_trials(segmenter, replayer))
    if not trials:
        return []
    best_trial = max(trials, key=lambda trial: trial.task_savings_usd.sum())
    best_saving_usd = max(float(best_trial.task_savings_usd.sum()), 0.0)
    best_changes = []
    if best_saving_usd:
        uncached_saving_usd = float(best_trial.uncached_savings_usd.sum())
        best_changes = [best_trial.build_change(best_saving_usd, uncached_saving_usd)]
    for field in (*segmenter.fields, "model"):
        saving_usd, changes = _choose_by_value(field, trials, segmenter)
        if saving_usd > _MIN_GAIN_FACTOR * best_saving_usd:
            best_saving_usd = saving_usd
            best_changes = changes
    return best_changes


def _iter_trials(segmenter: Segmenter, replayer: ChangeReplayer) -> Iterator[_LifetimeTrial]:
    workload = segmenter.outcome_index.workload
    if has_any(workload.tasks.is_total):
        return  # Aggregate rows have neither prefixes nor the times of their calls.
    calls = workload.reference_calls
    is_uncached = calls.cache_read_tokens + calls.cache_write_tokens == 0
    models_by_ttl_s: dict[float, list[ModelInfo]] = {}
    for model in filter(_has_cache_setting, segmenter.models):
        ttls_s = list_cache_ttls_s(model)
        if model.charges_for_cache_writes and has_any(calls.cache_write_tokens > 0):
            ttls_s.append(0)  # Writes that are never read cost more than no cache.
        for ttl_s in ttls_s:
            models_by_ttl_s.setdefault(ttl_s, []).append(model)
    changes = [
        Change("cache_ttl", segmenter.select_models(models), {"cache_ttl": format_cache_ttl(ttl_s)})
        for ttl_s, models in sorted(models_by_ttl_s.items())
    ]
    for change, result in zip(changes, replayer.replay_separately(changes), strict=True):
        if result:
            savings_usd = result.task_savings_usd
            yield _LifetimeTrial(change, savings_usd, np.where(is_uncached, savings_usd, 0.0))


def _has_cache_setting(model: ModelInfo) -> bool:
    """Return whether a request controls the cache of `model`.

    A catalog model with no write charge caches automatically, so a log of it without cache reads
    omits them or has no reusable prefix.
    """
    return model.charges_for_cache_writes or not find_builtin_model(model.key)


def _choose_by_value(
    field: str, trials: Sequence[_LifetimeTrial], segmenter: Segmenter
) -> tuple[float, list[Change]]:
    """Choose the best of `trials` for each value of `field`. Return the saving and the changes."""
    savings_usd = [segmenter.sum_by_value(field, trial.task_savings_usd) for trial in trials]
    uncached_usd = [segmenter.sum_by_value(field, trial.uncached_savings_usd) for trial in trials]
    total_saving_usd = 0.0
    changes_by_choice: dict[tuple[int, str], Change] = {}
    values_by_choice: dict[tuple[int, str], list[str]] = {}
    for value in savings_usd[0]:
        index = int(np.argmax([sums_usd[value] for sums_usd in savings_usd]))
        saving_usd = savings_usd[index][value]
        if saving_usd > _MIN_GROUP_SAVING_USD:
            total_saving_usd += saving_usd
            change = trials[index].build_change(saving_usd, uncached_usd[index][value])
            changes_by_choice[index, change.kind] = change
            values_by_choice.setdefault((index, change.kind), []).append(value)
    return total_saving_usd, [
        replace(change, selection={**change.selection, field: tuple(values_by_choice[choice])})
        for choice, change in changes_by_choice.items()
    ]
