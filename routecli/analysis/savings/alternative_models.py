"""The models that are worth measuring in place of a recorded model."""

import math
import re
from functools import cached_property

import msgspec

from routecli.analysis.model_listing import MAIN_PROVIDERS, list_default_models
from routecli.analysis.savings.segments import Segmenter
from routecli.base.call_type import CallType
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.sources.lookup import find_builtin_model

# A smaller price difference is within the difference in token counts between models.
_MAX_CHEAPER_PRICE_RATIO = 0.7
_MAX_SUCCESSOR_PRICE_RATIO = 1.25
_MAX_MEASURED_MODELS = 8
_INPUT_TOKENS_PER_OUTPUT_TOKEN = 3
_SPECIALIZED_NAME_PATTERN = re.compile(
    r"preview|search|codex|cyber|healthcare|law|audio|robotics|omni|rosalind|genie|mythos"
)
_VERSION_PATTERN = re.compile(r"\d+")
_FAMILY_PATTERN = re.compile(r"[a-z]{2,}")


class AlternativeModels(msgspec.Struct, frozen=True, dict=True):
    """Chooses among the models of the log, of the `--models` files and of the catalog."""

    segmenter: Segmenter

    def list_measured_models(self, model: ModelInfo) -> list[ModelInfo]:
        """List the models with outcomes that have lower rates than `model`, by sample size."""
        price = _compute_blended_price(model)
        cheaper_models = [
            other for other in self._measured_models if _compute_blended_price(other) < price
        ]
        return cheaper_models[:_MAX_MEASURED_MODELS]

    def find_cheaper_model(self, model: ModelInfo) -> ModelInfo | None:
        """Return the most expensive model that is much cheaper than `model`."""
        max_price = _MAX_CHEAPER_PRICE_RATIO * _compute_blended_price(model)
        for pool in self._list_pools(model):
            if models := [other for other in pool if _compute_blended_price(other) <= max_price]:
                return max(models, key=_compute_blended_price)
        return None

    def find_successor(self, model: ModelInfo) -> ModelInfo | None:
        """Return the current model of the same family, or else the closest one in price."""
        price = _compute_blended_price(model)

        def rank_model(other: ModelInfo) -> tuple[bool, bool, float]:
            is_too_expensive = _compute_blended_price(other) > _MAX_SUCCESSOR_PRICE_RATIO * price
            is_other_family = _get_family(other) != _get_family(model)
            return is_too_expensive, is_other_family, abs(_compute_blended_price(other) - price)

        pool = next(filter(None, self._list_pools(model)), [])
        return min(pool, key=rank_model, default=None)

    def _list_pools(self, model: ModelInfo) -> list[list[ModelInfo]]:
        """List the current models of the provider of `model`, then the user's other models."""
        same_provider = [other for other in self._known_models if other.provider == model.provider]
        if model.provider in MAIN_PROVIDERS and find_builtin_model(model.key):
            same_provider[:0] = self._list_latest_catalog_models(model.provider)
        return [
            [other for other in pool if other.key != model.key and _is_usable(other)]
            for pool in (same_provider, self._known_models)
        ]

    @cached_property
    def _known_models(self) -> list[ModelInfo]:
        catalog = self.segmenter.outcome_index.catalog
        user_models = map(catalog.resolve_model, catalog.list_user_model_names())
        return [*self.segmenter.models, *user_models]

    @cached_property
    def _measured_models(self) -> list[ModelInfo]:
        outcome_index = self.segmenter.outcome_index
        workload = outcome_index.workload
        answer_counts: dict[str, int] = {}
        for source in (workload.unfiltered or workload, workload.unmatched_sample):
            if source and not source.outcomes.is_recorded.all():
                sampled_rows = (~source.outcomes.is_recorded).nonzero()[0]
                answer_counts |= source.outcomes.take(sampled_rows).count_answers_by_model()
        names = sorted(answer_counts, key=lambda name: (-answer_counts[name], name))
        models = map(outcome_index.catalog.resolve_model, names)
        return list({model.key: model for model in models if _is_usable(model)}.values())

    def _list_latest_catalog_models(self, provider: str) -> list[ModelInfo]:
        """List the latest general-purpose model of each family of `provider`."""
        catalog = self.segmenter.outcome_index.catalog
        models = list_default_models(catalog, PRICE_DATA_TIME_S, [provider])
        models = [model for model in models if model.provider == provider]
        models.sort(key=lambda model: list(map(int, _VERSION_PATTERN.findall(model.name))))
        models_by_family = {
            _get_family(model): model
            for model in models
            if _is_usable(model) and not _SPECIALIZED_NAME_PATTERN.search(model.name)
        }
        return list(models_by_family.values())


def _is_usable(model: ModelInfo) -> bool:
    return bool(model.prices) and model.call_type == CallType.CHAT and not model.deprecation_date


def _get_family(model: ModelInfo) -> tuple[str, ...]:
    """Return the words of the name of `model` without its version, such as (claude, sonnet)."""
    return tuple(_FAMILY_PATTERN.findall(model.key.rpartition("/")[2]))


def _compute_blended_price(model: ModelInfo) -> float:
    """Weight the input and output rates of `model`. This only ranks models: it prices nothing."""
    card = model.get_rate_card()
    if card is None:
        return math.inf
    input_rate = card.get_base_rate("input")
    return _INPUT_TOKENS_PER_OUTPUT_TOKEN * input_rate + card.get_base_rate("output")
