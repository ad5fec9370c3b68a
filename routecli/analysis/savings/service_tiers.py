"""The batch or flex tier for the tasks whose labels show that nobody waits for them."""

import re

from routecli.analysis.savings.changes import Change
from routecli.analysis.savings.segments import Segmenter
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.rates import ServiceTier

_SCHEDULED_WORDS = frozenset({"cron", "cronjob", "scheduled", "nightly", "backfill", "offline"})
# In another field these can name a topic, such as a calendar assistant's `schedule`.
_SCHEDULED_TRIGGER_WORDS = _SCHEDULED_WORDS | {
    *("schedule", "scheduler", "batch", "timer", "periodic", "hourly", "daily", "weekly"),
}
_WORD_PATTERN = re.compile(r"[a-z]+")


def find_tier_changes(segmenter: Segmenter) -> list[Change]:
    """Move the scheduled tasks of each model to its cheapest deferred tier."""
    models_by_tier: dict[ServiceTier, list[ModelInfo]] = {}
    for model in segmenter.models:
        if (tier := _choose_deferred_tier(model)) is not None:
            models_by_tier.setdefault(tier, []).append(model)
    for field in dict.fromkeys(["trigger", "category", *segmenter.fields]):
        if values := _list_scheduled_values(field, segmenter):
            return [
                Change(
                    "service_tier",
                    {field: values, **segmenter.select_models(models)},
                    {"service_tier": tier.name.lower()},
                )
                for tier, models in models_by_tier.items()
            ]
    return []


def _list_scheduled_values(field: str, segmenter: Segmenter) -> tuple[str, ...]:
    if field == "metadata.project":
        return ()  # A repository's path says nothing about who waits for a call.
    words = _SCHEDULED_TRIGGER_WORDS if field.endswith("trigger") else _SCHEDULED_WORDS
    values = sorted(segmenter.tasks.get_label_column(field).count_values())
    return tuple(value for value in values if words & set(_WORD_PATTERN.findall(value.lower())))


def _choose_deferred_tier(model: ModelInfo) -> ServiceTier | None:
    """Return the cheaper of flex and batch. Flex wins a tie, because it keeps the same API."""
    assert model.prices
    rates_by_tier = {
        tier: card.get_base_rate("input") + card.get_base_rate("output")
        for tier in (ServiceTier.FLEX, ServiceTier.BATCH)
        if (card := model.prices.get_rate_card(PRICE_DATA_TIME_S, tier))
    }
    return min(rates_by_tier, key=rates_by_tier.__getitem__, default=None)
