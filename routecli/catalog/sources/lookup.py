"""Lookup of a model name in the two price libraries, genai-prices and litellm."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import msgspec

from routecli.base.preloading import schedule_preload
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.model_facts import find_model_facts
from routecli.catalog.rates import (
    ZERO_RATE,
    PriceHistory,
    RateCard,
    Region,
    ServiceTier,
    get_standard_rate_card,
)
from routecli.catalog.sources.batch_discount import apply_batch_discount
from routecli.catalog.units import INPUT, MEDIA_UNITS, OUTPUT
lazy from routecli.catalog.sources.genai_prices_source import (
    GenaiPriceHistory,
    find_genai_entry,
    list_genai_model_names,
    load_providers,
    normalize_provider,
    strip_version_suffix,
)
lazy from routecli.catalog.sources.litellm_source import (
    LitellmPriceHistory,
    find_litellm_prices,
    list_litellm_model_names,
    read_price_table,
)
lazy from routecli.catalog.sources.non_chat_models import (
    apply_media_rates,
    find_model_row,
    infer_call_type,
)

# litellm's prefix for each provider that genai-prices names differently.
_LITELLM_PREFIXES = {"google": "gemini", "aws": "bedrock", "x-ai": "xai", "together": "together_ai"}
# The catalog's prefix for each provider that logs name differently.
_LOGGED_PROVIDER_PREFIXES = {
    "aws.bedrock": "bedrock",
    "amazon-bedrock": "bedrock",
    "az.ai.openai": "azure",
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure_ai",
    "gcp.vertex_ai": "vertex_ai",
    "google.vertex": "vertex_ai",
    "google-vertex": "vertex_ai",
    "vertexai": "vertex_ai",
    "vertex_ai_beta": "vertex_ai",
    "mistral_ai": "mistral",
    "x_ai": "xai",
}
LONG_CONTEXT_SUFFIX = "[1m]"  # Claude Code's switch for the long context window.
_LONG_CONTEXT_WINDOW = 1_000_000
_FINE_TUNED_NAME = re.compile(r"(?P<base>(\w+/)?ft:[^:]+):.+")
_FREE_VARIANT_NAME = re.compile(r"(?P<base>.+/.+):free")
_BEDROCK_ARN = re.compile(r"(bedrock/)?(\w+/)?arn:aws[\w-]*:bedrock:(?P<region>[\w-]+):[^/]+/")
_BEDROCK_API_PREFIX = re.compile(r"^(converse|invoke)/")


class _FreePriceHistory(msgspec.Struct, frozen=True):
    """The `PriceHistory` of a free variant."""

    source: str = "the `:free` suffix"
    change_times_s: tuple[float, ...] = ()
    daily_change_offsets_s: tuple[float, ...] = ()

    def get_rate_card(self, time_s: float, tier: ServiceTier) -> RateCard:
        return RateCard({unit.name: ZERO_RATE for unit in (INPUT, OUTPUT, *MEDIA_UNITS)})


@dataclass(frozen=True)
class _LibraryMatch:
    """What the price libraries have for one model."""

    provider: str
    model_id: str
    prices: PriceHistory
    litellm_row: dict[str, Any]
    genai_context_window: int | None = None


def schedule_price_preload() -> None:
    """Load both price libraries during the next scan."""
    schedule_preload("genai_prices.data", _load_price_libraries)


def _load_price_libraries() -> None:
    load_providers()
    read_price_table()


@cache
def list_builtin_model_names() -> list[str]:
    """List the models that either library prices, those of genai-prices first."""
    litellm_names = [name for name in list_litellm_model_names() if find_litellm_prices(name)]
    return list(dict.fromkeys([*list_genai_model_names(), *litellm_names]))


@cache
def find_builtin_model(name: str) -> ModelInfo | None:
    """Return the model called `name`, or None if neither library prices it."""
    normalized_name = name.strip().lower()
    if variant := _find_variant(name.strip(), normalized_name):
        return variant
    for provider, unprefixed_name in _iter_name_candidates(normalized_name):
        if match := _search_libraries(provider, unprefixed_name):
            return _build_model_info(name, unprefixed_name, match)
    return None


def _find_variant(name: str, normalized_name: str) -> ModelInfo | None:
    """Return the model `name` if it is a variant of another: `[1m]`, fine-tuned or `:free`."""
    if normalized_name.endswith(LONG_CONTEXT_SUFFIX):
        if model := find_builtin_model(name[: -len(LONG_CONTEXT_SUFFIX)]):
            context_window = max(model.context_window or 0, _LONG_CONTEXT_WINDOW)
            return replace(model, name=name, context_window=context_window)
    elif match := _FINE_TUNED_NAME.fullmatch(normalized_name):
        if model := find_builtin_model(match["base"]):
            # Each fine-tuned model has its own key, so that its outcomes are not pooled.
            suffix = name[match.end("base") :]
            litellm_model = f"{model.litellm_model}{suffix}"
            key = model.key + suffix.lower()
            return replace(model, name=name, key=key, litellm_model=litellm_model)
    elif match := _FREE_VARIANT_NAME.fullmatch(normalized_name):
        unprefixed_name = normalized_name.removeprefix("openrouter/")
        paid_model = find_builtin_model(match["base"])
        free_match = _LibraryMatch(
            provider="openrouter",
            model_id=unprefixed_name,
            prices=_FreePriceHistory(),
            litellm_row={},
            genai_context_window=paid_model.context_window if paid_model else None,
        )
        return _build_model_info(name, unprefixed_name, free_match)
    return None


@lru_cache(maxsize=4096)
def qualify_model_name(model: str | None, provider: str | None) -> str | None:
    """Prefix a logged `model` name with its `provider`, only if the prefix changes its price."""
    if not model or not provider:
        return model
    provider = provider.lower()
    prefix = _LOGGED_PROVIDER_PREFIXES.get(provider, provider.partition(".")[0])
    qualified_name = f"{prefix}/{model}"
    qualified_model = find_builtin_model(qualified_name)
    if qualified_model is None:
        return model
    default_model = find_builtin_model(model)
    if default_model is None or not _has_same_rates(default_model.prices, qualified_model.prices):
        return qualified_name
    regional_multiplier = qualified_model.region_multipliers.get(Region.REGIONAL)
    if regional_multiplier not in (None, default_model.region_multipliers.get(Region.REGIONAL)):
        return qualified_name
    return model


def _has_same_rates(first: PriceHistory | None, second: PriceHistory | None) -> bool:
    """Return whether the current token rates that both `first` and `second` list are equal."""
    assert first, "every built-in model has prices"
    assert second, "every built-in model has prices"
    first_card = get_standard_rate_card(first, PRICE_DATA_TIME_S)
    second_card = get_standard_rate_card(second, PRICE_DATA_TIME_S)
    return all(
        math.isclose(first_card.get_base_rate(name), second_card.get_base_rate(name), abs_tol=1e-6)
        for name in first_card.usd_per_mtok.keys() & second_card.usd_per_mtok.keys()
    )


def _iter_name_candidates(name: str) -> Iterator[tuple[str | None, str]]:
    """Yield the (provider, model) pairs that `name` can denote, the most likely first."""
    name = _BEDROCK_ARN.sub(r"bedrock/\g<region>/", name.removeprefix("models/"))
    prefix, separator, unprefixed_name = name.partition("/")
    if not separator:
        yield None, name
        return
    yield prefix, unprefixed_name
    # OpenRouter's claude-4.6-opus is Anthropic's claude-opus-4-6.
    yield prefix, re.sub(r"claude-(\d)\.(\d)-([a-z]+)", r"claude-\3-\1-\2", unprefixed_name)
    yield "openrouter", name


def _search_libraries(provider: str | None, name: str) -> _LibraryMatch | None:
    """Find the unprefixed `name` in genai-prices, and then in litellm's table."""
    if provider and (host_prices := _find_host_prices(provider, name)):
        return _match_litellm_prices(host_prices)
    litellm_prices = _search_litellm_table(provider, name)
    if genai_match := find_genai_entry(name, provider, is_known_name=litellm_prices is not None):
        provider_id, entry = genai_match
        litellm_prices = litellm_prices or _search_litellm_table(provider_id, entry.id.lower())
        prices = GenaiPriceHistory(entry, litellm_prices)
        # genai-prices has the Gemini API's prices, and litellm has Vertex AI's own.
        is_vertex_gemini = (provider or "").startswith("vertex") and "gemini" in name
        if is_vertex_gemini and litellm_prices and not _has_same_rates(prices, litellm_prices):
            return replace(_match_litellm_prices(litellm_prices), model_id=f"{entry.id}@vertex")
        return _LibraryMatch(
            provider=provider_id,
            model_id=entry.id,
            prices=prices,
            litellm_row=litellm_prices.row if litellm_prices else {},
            genai_context_window=entry.context_window,
        )
    litellm_prices = litellm_prices or _search_litellm_table(provider, strip_version_suffix(name))
    return _match_litellm_prices(litellm_prices) if litellm_prices else None


def _find_host_prices(provider: str, name: str) -> LitellmPriceHistory | None:
    """Return litellm's exact row for `name` on Bedrock, or in a region of Azure.

    genai-prices matches such names loosely, to an entry that can be another region's.
    """
    provider_id = normalize_provider(provider)
    if provider_id == "azure" and "/" in name:
        return _search_litellm_table(provider, name)
    if provider_id != "aws":
        return None
    name = _BEDROCK_API_PREFIX.sub("", name)
    unregioned_name = name.rpartition("/")[2]
    return _search_litellm_table(provider, name) or _search_litellm_table(provider, unregioned_name)


def _match_litellm_prices(litellm_prices: LitellmPriceHistory) -> _LibraryMatch:
    return _LibraryMatch(
        provider=normalize_provider(litellm_prices.provider),
        model_id=litellm_prices.name.removeprefix(f"{litellm_prices.provider}/"),
        prices=litellm_prices,
        litellm_row=litellm_prices.row,
    )


def _search_litellm_table(provider: str | None, name: str) -> LitellmPriceHistory | None:
    """Find the unprefixed `name` in litellm's table, among the rows of `provider` if given."""
    if provider is None:
        return find_litellm_prices(name)
    for prefix in (provider, _LITELLM_PREFIXES.get(provider, provider)):
        if prices := find_litellm_prices(f"{prefix}/{name}"):
            return prices
    prices = find_litellm_prices(name)
    if prices and normalize_provider(prices.provider) == normalize_provider(provider):
        return prices
    return None


def _build_model_info(name: str, unprefixed_name: str, match: _LibraryMatch) -> ModelInfo:
    row = match.litellm_row
    # `litellm_row` is empty for an image or audio model, which only genai-prices prices.
    mode_row = row or find_model_row(name) or find_model_row(match.model_id)
    key = f"{match.provider}/{match.model_id}".lower()
    facts = find_model_facts(key)
    return ModelInfo(
        name=name,
        key=key,
        provider=match.provider,
        prices=apply_batch_discount(apply_media_rates(match.prices, mode_row, key), key),
        call_type=infer_call_type(name, mode_row),
        context_window=row.get("max_input_tokens") or match.genai_context_window,
        max_output_tokens=mode_row.get("max_output_tokens") or facts.max_output_tokens,
        cache_min_tokens=row.get("prompt_cache_min_tokens", facts.cache_min_tokens),
        cache_ttl_s=facts.cache_ttl_s,
        region_multipliers=_extract_region_multipliers(row),
        deprecation_date=row.get("deprecation_date"),
        tokenizer=facts.tokenizer,
        token_scale=facts.token_scale,
        litellm_model=_build_litellm_name(name, unprefixed_name, match.provider),
    )


def _extract_region_multipliers(row: dict[str, Any]) -> dict[Region, float]:
    """Return the premium that litellm's `row` lists for restricting inference to each region."""
    multipliers: dict[Region, float] = {}
    for region in Region:
        name = region.name.lower()
        multiplier = (
            row.get("provider_specific_entry", {}).get(name)
            or row.get(f"regional_processing_uplift_multiplier_{name}")
            or row.get(f"{name}_uplift_multiplier")
            or row.get("regional_endpoint_uplift_multiplier")
        )
        if multiplier and region != Region.GLOBAL:
            multipliers[region] = multiplier
    return multipliers


def _build_litellm_name(name: str, unprefixed_name: str, provider: str) -> str:
    """Return the `provider/model` string that litellm needs to call the model `name`."""
    if _BEDROCK_ARN.match(name):
        return f"bedrock/{name.removeprefix('bedrock/')}"
    prefix, separator, _ = name.partition("/")
    # An explicit prefix is kept, because it selects the API: vertex_ai or gemini, for google.
    if not separator or normalize_provider(prefix) != provider:
        prefix = provider
    original_case_name = name[-len(unprefixed_name) :]
    return f"{_LITELLM_PREFIXES.get(prefix, prefix)}/{original_case_name}"
