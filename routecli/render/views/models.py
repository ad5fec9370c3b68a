"""The terminal output of `routecli models`."""

from collections.abc import Iterator, Mapping, Sequence

from routecli.analysis.model_listing import MAIN_PROVIDERS
from routecli.base.formatting import format_list, format_token_count
from routecli.catalog.units import CACHE_READ, CACHE_WRITE, INPUT, OUTPUT, TOKEN_UNITS, Unit
from routecli.render.document import Block, Footnote, Headline, TextTable, drop_empty_columns
from routecli.results.model_listing import ModelListing, ModelListingEntry

_MAX_ROWS = 150
_MAX_UNFILTERED_ROWS = 20
_MAX_OTHER_MATCHES = 3
_MAIN_UNITS = (INPUT, OUTPUT, CACHE_READ, CACHE_WRITE)


def build_models_blocks(listing: ModelListing) -> Iterator[Block]:
    """Yield all rates of the exact match in `listing`, or else one row per matching model."""
    if model := listing.exact:
        yield Headline(f"{model.name} resolves to {model.resolves_to}. Source: {model.source}.")
        yield _build_rates_table(model)
        if other_names := [entry.name for entry in listing.models[1:]]:
            yield f"Other matches: {format_list(other_names, _MAX_OTHER_MATCHES)}."
    elif listing.models:
        yield _build_matches_table(listing.models)
    yield Footnote(
        f"US dollars per million tokens on {listing.priced_at}, from price data of "
        f"{listing.price_data_date}. `routecli models NAME` searches the whole catalog and lists "
        "a model's price tiers and price history."
    )


def _build_rates_table(model: ModelListingEntry) -> TextTable:
    """Tabulate the standard and conditional rates of `model`."""
    units = [unit for unit in TOKEN_UNITS if unit in _MAIN_UNITS or unit.cache_ttl_s]
    rows = [["standard", *_format_rates(model.usd_per_mtok, units)]]
    rows += [[rates.when, *_format_rates(rates.usd_per_mtok, units)] for rates in model.other_rates]
    notes = [" ".join(_iter_limit_sentences(model))]
    other_rates = [
        f"{unit.name} {_format_rate(model.usd_per_mtok[unit.name])}"
        for unit in TOKEN_UNITS
        if unit not in units and unit.name in model.usd_per_mtok
    ]
    if other_rates:
        notes.append(f"Other standard rates: {', '.join(other_rates)}.")
    if fees := [f"{name} {_format_rate(rate)}" for name, rate in model.usd_per_1k.items()]:
        notes.append(f"Fees per thousand: {', '.join(fees)}.")
    return drop_empty_columns(TextTable("", ["", *map(_format_header, units)], rows, notes), [""])


def _build_matches_table(models: Sequence[ModelListingEntry]) -> TextTable:
    """Tabulate the standard rates of `models`, with their sources as numbered notes."""
    displayed_models = _select_displayed_models(models)
    sources = list(dict.fromkeys(model.source for model in displayed_models))
    rows = [
        [
            model.name,
            *_format_rates(model.usd_per_mtok, _MAIN_UNITS),
            format_token_count(model.context_window) if model.context_window else "",
            str(sources.index(model.source) + 1),
        ]
        for model in displayed_models
    ]
    notes = [f"[{number}] {source}" for number, source in enumerate(sources, start=1)]
    if omitted_count := len(models) - len(displayed_models):
        notes.append(
            f"{omitted_count:,} more match. Add a term to the query, such as a provider name, "
            "or pass --format json."
        )
    headers = ["model", *map(_format_header, _MAIN_UNITS), "window", "source"]
    return drop_empty_columns(TextTable("", headers, rows, notes), [""])


def _select_displayed_models(models: Sequence[ModelListingEntry]) -> Sequence[ModelListingEntry]:
    """Filter a long list of `models` to the first-party and user-defined entries.

    A popular model has dozens of reseller entries, which would obscure the first-party one.
    """
    if len(models) <= _MAX_UNFILTERED_ROWS:
        return models
    preferred = [model for model in models if model.is_priced_by_user or _is_first_party(model)]
    return (preferred or models)[:_MAX_ROWS]


def _is_first_party(model: ModelListingEntry) -> bool:
    return model.provider in MAIN_PROVIDERS and "/" not in model.name


def _format_header(unit: Unit) -> str:
    if unit.cache_ttl_s:
        return f"{unit.cache_ttl_s // 3600}-hour\nwrite"
    return unit.name.replace("_", "\n")


def _format_rates(usd_per_mtok: Mapping[str, float], units: Sequence[Unit]) -> list[str]:
    rates = [usd_per_mtok.get(unit.name) for unit in units]
    return ["" if rate is None else _format_rate(rate) for rate in rates]


def _format_rate(usd_per_mtok: float) -> str:
    """Format a rate as whole dollars, or else with two to five decimals."""
    dollars, _, decimals = f"{usd_per_mtok:,.5f}".rstrip("0").partition(".")
    return f"${dollars}.{decimals:0<2}" if decimals else f"${dollars}"


def _iter_limit_sentences(model: ModelListingEntry) -> Iterator[str]:
    """Yield the context window, prompt-cache limits and deprecation date of `model`."""
    if model.context_window:
        yield f"Context window: {model.context_window:,} input tokens."
    if "cache_read" in model.usd_per_mtok:
        minimum = ""
        if model.cache_min_tokens:
            minimum = f", for prompts of at least {model.cache_min_tokens:,.0f} tokens"
        yield f"Prompt cache TTL: {model.cache_ttl_s:g} s{minimum}."
    if model.deprecation_date:
        yield f"Deprecation date: {model.deprecation_date}."
