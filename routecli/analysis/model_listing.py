"""The rates and limits of catalog models, for `routecli models`."""

from collections.abc import Collection, Iterator

from routecli.base.timestamps import SECONDS_PER_DAY, format_timestamp
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import PRICE_DATA_DATE, PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.rates import ALTERNATIVE_TIERS, PriceHistory, RateCard, get_standard_rate_card
from routecli.catalog.sources.genai_prices_source import list_unprefixed_model_names
from routecli.catalog.sources.user_models import UserPriceHistory
from routecli.results.model_listing import ConditionalRates, ModelListing, ModelListingEntry

MAIN_PROVIDERS = ("anthropic", "openai", "google", "deepseek")


def list_models(
    catalog: ModelCatalog, query: str | None, time_s: float | None = None
) -> ModelListing:
    """List the priced models of `catalog` that match `query`, with their rates at `time_s`.

    Without `query`, list the user's models, then the current models of `MAIN_PROVIDERS`.
    `time_s` defaults to the date of the price data.
    """
    if time_s is None:
        time_s = PRICE_DATA_TIME_S
    models = _search_models(catalog, query) if query else list_default_models(catalog, time_s)
    priced_models: dict[str, ModelInfo] = {}
    for model in models:
        if model.prices:
            priced_models.setdefault(model.key, model)
    if query and not priced_models:
        raise catalog.build_unknown_models_error({query: "routecli models"})
    entries = [_build_entry(model, time_s) for model in priced_models.values()]
    return ModelListing(
        price_data_date=PRICE_DATA_DATE,
        priced_at=_format_date(time_s),
        exact=entries[0] if query and models[0].prices else None,
        models=entries,
    )


def _search_models(catalog: ModelCatalog, query: str) -> list[ModelInfo]:
    """Resolve `query` itself, then every name in `catalog` that contains all of its words."""
    words = query.lower().split()
    names = [
        name for name in catalog.list_model_names() if all(word in name.lower() for word in words)
    ]
    names.sort(key=lambda name: name.count("/"))  # Names with no provider prefix come first.
    return [catalog.resolve_model(name) for name in (query, *names)]


def list_default_models(
    catalog: ModelCatalog, time_s: float, providers: Collection[str] = MAIN_PROVIDERS
) -> list[ModelInfo]:
    """List the user's models, then those of `providers` that are available at `time_s`."""
    models = [catalog.resolve_model(name) for name in catalog.list_user_model_names()]
    timestamp = format_timestamp(time_s)
    for name in list_unprefixed_model_names(providers):
        if "/" in name:
            continue
        model = catalog.resolve_model(name)
        # litellm's table omits retired models.
        is_retired = "litellm" not in model.prices.source if model.prices else True
        is_retired |= not model.max_output_tokens
        is_deprecated = model.deprecation_date and model.deprecation_date <= timestamp
        if model.provider in providers and not is_retired and not is_deprecated:
            models.append(model)
    return models


def _build_entry(model: ModelInfo, time_s: float) -> ModelListingEntry:
    """Describe `model`, which must have prices, with its rates at `time_s`."""
    prices = model.prices
    assert prices
    rate_card = get_standard_rate_card(prices, time_s)
    standard_rates = _get_rates(rate_card)
    return ModelListingEntry(
        name=model.name,
        resolves_to=model.key,
        provider=model.provider,
        usd_per_mtok=standard_rates,
        usd_per_1k={name: round(rate, 9) for name, rate in rate_card.usd_per_1k.items()},
        other_rates=[
            *_iter_long_context_rates(rate_card),
            *_iter_service_tier_rates(prices, time_s),
            *_iter_time_dependent_rates(prices, time_s, standard_rates),
        ],
        context_window=model.context_window,
        cache_min_tokens=model.cache_min_tokens,
        cache_ttl_s=model.cache_ttl_s,
        tokenizer=model.tokenizer,
        deprecation_date=model.deprecation_date,
        source=prices.source,
        is_priced_by_user=isinstance(prices, UserPriceHistory),
    )


def _iter_long_context_rates(rate_card: RateCard) -> Iterator[ConditionalRates]:
    """Yield the rates above each input-token threshold of `rate_card`."""
    thresholds = {threshold for steps in rate_card.usd_per_mtok.values() for threshold, _ in steps}
    for threshold in sorted(thresholds - {0}):
        yield ConditionalRates(f"over {threshold:,} input tokens", _get_rates(rate_card, threshold))


def _iter_service_tier_rates(prices: PriceHistory, time_s: float) -> Iterator[ConditionalRates]:
    """Yield the rates of each non-standard service tier that `prices` has at `time_s`."""
    for tier in ALTERNATIVE_TIERS:
        if rate_card := prices.get_rate_card(time_s, tier):
            yield ConditionalRates(tier.name.lower(), _get_rates(rate_card))


def _iter_time_dependent_rates(
    prices: PriceHistory, time_s: float, standard_rates: dict[str, float]
) -> Iterator[ConditionalRates]:
    """Yield the time-of-day rates, then past and future rates that differ from `standard_rates`."""
    time_of_day_s = time_s % SECONDS_PER_DAY
    midnight_s = time_s - time_of_day_s
    for offset_s in prices.daily_change_offsets_s:
        rates = _get_rates(get_standard_rate_card(prices, midnight_s + offset_s))
        yield ConditionalRates(f"from {format_timestamp(offset_s)[11:16]} UTC daily", rates)

    # Look up each period at the same time of day as `time_s`, so that the rates are comparable.
    lookup_times_s = {}
    for change_s in prices.change_times_s:
        date_text = _format_date(change_s)
        if change_s <= time_s:
            lookup_times_s[f"before {date_text}"] = change_s + time_of_day_s - SECONDS_PER_DAY
        else:
            lookup_times_s[f"from {date_text}"] = change_s + time_of_day_s
    for condition, lookup_time_s in lookup_times_s.items():
        rates = _get_rates(get_standard_rate_card(prices, lookup_time_s))
        if rates != standard_rates:
            yield ConditionalRates(condition, rates)


def _get_rates(rate_card: RateCard, min_input_tokens: int = 0) -> dict[str, float]:
    """Return each token type's rate in `rate_card` for an input just above `min_input_tokens`."""
    rates: dict[str, float] = {}
    for token_type, steps in rate_card.usd_per_mtok.items():
        applicable_rates = [rate for threshold, rate in steps if threshold <= min_input_tokens]
        rates[token_type] = round(applicable_rates[-1], 9)
    return rates


def _format_date(time_s: float) -> str:
    return format_timestamp(time_s)[:10]
