"""The result of `routecli models`."""

from msgspec import Struct


class ConditionalRates(Struct):
    """Rates that apply above an input size, in a service tier or in a time period."""

    when: str
    usd_per_mtok: dict[str, float]  # By token type.


class ModelListingEntry(Struct):
    """The rates and limits of one model."""

    name: str
    resolves_to: str  # The catalog key.
    provider: str
    usd_per_mtok: dict[str, float]  # The standard rates, by token type.
    usd_per_1k: dict[str, float]  # Tool fees.
    other_rates: list[ConditionalRates]
    context_window: int | None
    cache_min_tokens: float
    cache_ttl_s: float
    tokenizer: str | None
    deprecation_date: str | None
    source: str
    is_priced_by_user: bool


class ModelListing(Struct):
    """The models that match a query, with their rates on the date `priced_at`."""

    price_data_date: str
    priced_at: str
    exact: ModelListingEntry | None  # Set if the query is itself a model name.
    models: list[ModelListingEntry]
