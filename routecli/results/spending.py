"""The parts of `Report` that `routecli report` adds."""

from msgspec import Struct

from routecli.results.savings import Recommendation


class GroupChange(Struct, kw_only=True):
    """The change in spend of the tasks that share one value of a `--by` field."""

    previous_tasks: int
    tasks: int
    previous_cost_usd: float | None
    cost_usd: float | None
    total_usd: float | None
    causes: SpendChange | None = None  # Set for the groups with the largest changes.


class SpendChange(Struct, kw_only=True):
    """The change in spend from the previous month. Volume, mix, tokens and price sum to it."""

    month: str
    previous_month: str
    total_usd: float
    volume_usd: float
    mix_usd: float
    tokens_usd: float
    price_usd: float
    cache_usd: float  # The part of `tokens_usd` that is due to a change in prompt cache usage.
    price_usd_by_model: dict[str, float]
    # False if one month is logged on fewer days, which `total_usd` and `volume_usd` then reflect.
    is_comparable: bool = True
    by: dict[str, dict[str, GroupChange]] = {}  # By field, then by value, largest change first.
    drivers: dict[str, str] = {}  # The value that contributed most to `total_usd`, by field.


class MonthCoverage(Struct):
    """The dates of a month that the log covers."""

    first_date: str
    last_date: str
    days: int


class SpendProjection(Struct):
    """The extrapolated spend of a month that the log covers only in part."""

    month: str
    through: str  # The last date in the log.
    daily_usd: float
    cost_usd: float


class CacheSummary(Struct):
    """The recorded usage of the prompt cache."""

    hit_rate: float  # Cache-read tokens divided by input tokens.
    saved_usd: float | None  # Net of the cache-write surcharge, so it can be negative.


class ConversationCost(Struct):
    """The recorded cost of one conversation."""

    name: str
    tasks: int
    cost_usd: float
    started: str | None
    models: list[str]  # In descending order of cost.
    prompt: str | None = None  # The start of the first prompt. Set only with `--show-prompts`.
    project: str | None = None  # This and `branch` are the values with the largest cost.
    branch: str | None = None


class SpendingSummary(Struct):
    """The analyses of recorded spend."""

    month: str | None  # The value of `--month`.
    cache: CacheSummary | None = None
    conversations: list[ConversationCost] = []  # The most expensive ones, in descending order.
    projection: SpendProjection | None = None
    partial_months: dict[str, MonthCoverage] = {}
    recommendations: list[Recommendation] = []  # The first few of `routecli recommend`.
