"""The registry of billable units: every token type and tool fee, and where its rate is listed.

Log parsing, validation, the tables, the `models:` block and pricing are all driven by `UNITS`.
To add a unit, add it to `UNITS`, and its field to `CountRecord` and `CountColumns`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Literal, TypedDict, get_args

from routecli.base.arrays import Floats

type CostCategory = Literal["input", "cache_read", "cache_write", "output", "other"]
COST_CATEGORIES: tuple[CostCategory, ...] = get_args(CostCategory.__value__)


class DefaultRate(Enum):
    """What a unit costs on a model that lists no rate for it."""

    UNKNOWN = auto()
    PARENT = auto()  # Providers bill it as its first parent, unless they list a rate.
    # The same, on a model that bills the parent itself at the default. A model with no price for
    # cache writes has none for longer lifetimes either.
    PARENT_IF_UNLISTED = auto()


@dataclass(frozen=True, eq=False)
class Unit:
    """A quantity that providers bill.

    Attributes:
        name: The key of the unit's rate in a `RateCard`.
        category: The key of `cost_usd_by_token_type` that its cost is reported under.
        litellm_key: The key of its rate in litellm's table, if that library has one.
        genai_key: The key of its rate in genai-prices, if that library has one.
        parents: The units whose counts include this unit's count.
        default_rate: What it costs on a model that lists no rate for it.
        is_fee: Whether it counts tool calls, not tokens.
        cache_ttl_s: For a cache write with a longer lifetime than the default, that lifetime.
    """

    name: str
    category: CostCategory
    litellm_key: str | None
    genai_key: str | None
    parents: tuple[Unit, ...] = ()
    default_rate: DefaultRate = DefaultRate.UNKNOWN
    is_fee: bool = False
    cache_ttl_s: int | None = None

    @cached_property
    def ancestors(self) -> tuple[Unit, ...]:
        """Every unit whose count includes this unit's count, directly or not."""
        indirect_ancestors = [unit for parent in self.parents for unit in parent.ancestors]
        return tuple(dict.fromkeys([*self.parents, *indirect_ancestors]))

    @cached_property
    def field(self) -> str:
        """The record field and table column that holds the count."""
        return self.name if self.is_fee else f"{self.name}_tokens"

    @property
    def rate_field(self) -> str:
        """The key of a `models:` entry that sets the rate."""
        return f"{self.name}_usd_per_1k" if self.is_fee else f"{self.name}_usd_per_mtok"

    @property
    def count_per_rate(self) -> int:
        """The count that a rate is quoted for: a million tokens, or a thousand tool calls."""
        return 1000 if self.is_fee else 1_000_000


INPUT = Unit("input", "input", "input_cost_per_token", "input_mtok")
OUTPUT = Unit("output", "output", "output_cost_per_token", "output_mtok")
CACHE_READ = Unit(
    "cache_read",
    "cache_read",
    "cache_read_input_token_cost",
    "cache_read_mtok",
    parents=(INPUT,),
    default_rate=DefaultRate.PARENT,
)
CACHE_WRITE = Unit(
    "cache_write",
    "cache_write",
    "cache_creation_input_token_cost",
    "cache_write_mtok",
    parents=(INPUT,),
    default_rate=DefaultRate.PARENT,
)
REASONING = Unit(
    "reasoning",
    "output",
    "output_cost_per_reasoning_token",
    "output_reasoning_mtok",
    parents=(OUTPUT,),
    default_rate=DefaultRate.PARENT,
)


def _define_cache_lifetime(hours: int, genai_key: str | None) -> Unit:
    return Unit(
        f"cache_write_{hours}h",
        "cache_write",
        f"{CACHE_WRITE.litellm_key}_above_{hours}hr",
        genai_key,
        parents=(CACHE_WRITE,),
        default_rate=DefaultRate.PARENT_IF_UNLISTED,
        cache_ttl_s=hours * 3600,
    )


def _define_modality(
    parent: Unit, modality: str, default_rate: DefaultRate = DefaultRate.UNKNOWN
) -> Unit:
    name = f"{parent.name}_{modality}"
    litellm_key = f"{parent.name}_cost_per_{modality}_token"
    return Unit(name, parent.category, litellm_key, f"{name}_mtok", (parent,), default_rate)


def _define_cached_modality(input_unit: Unit, modality: str) -> Unit:
    return Unit(
        f"cache_read_{modality}",
        "cache_read",
        f"cache_read_input_{modality}_token_cost",
        f"cache_{modality}_read_mtok",
        parents=(CACHE_READ, input_unit),
        default_rate=DefaultRate.PARENT,
    )


def _define_fee(name: str, litellm_key: str | None, genai_key: str | None) -> Unit:
    return Unit(name, "other", litellm_key, genai_key, is_fee=True)


INPUT_AUDIO = _define_modality(INPUT, "audio")
INPUT_IMAGE = _define_modality(INPUT, "image", DefaultRate.PARENT)
OUTPUT_AUDIO = _define_modality(OUTPUT, "audio")
OUTPUT_IMAGE = _define_modality(OUTPUT, "image")
# Counted only where a model's output would otherwise be billed as images or audio.
OUTPUT_TEXT = Unit("output_text", "output", None, None, (OUTPUT,), DefaultRate.PARENT)

# Each unit follows its parents.
UNITS = (
    INPUT,
    OUTPUT,
    CACHE_READ,
    CACHE_WRITE,
    _define_cache_lifetime(1, "cache_write_1h_mtok"),
    _define_cache_lifetime(12, None),
    REASONING,
    INPUT_AUDIO,
    INPUT_IMAGE,
    _define_modality(INPUT, "video", DefaultRate.PARENT),
    OUTPUT_AUDIO,
    OUTPUT_IMAGE,
    _define_modality(OUTPUT, "video"),
    OUTPUT_TEXT,
    _define_cached_modality(INPUT_AUDIO, "audio"),
    _define_cached_modality(INPUT_IMAGE, "image"),
    _define_fee("web_searches", "search_context_cost_per_query", "web_searches_kcount"),
    _define_fee("file_searches", "file_search_cost_per_1k_calls", "storage_searches_kcount"),
    _define_fee("maps_searches", "google_maps_grounding_cost_per_query", None),
    _define_fee("x_searches", None, "social_searches_kcount"),
    _define_fee("code_executions", None, "code_executions_kcount"),
)


class CountRecord(TypedDict, total=False):
    """The count of each of `UNITS` in one record. A count includes those of its subunits."""

    input_tokens: float | None
    output_tokens: float | None
    cache_read_tokens: float | None
    cache_write_tokens: float | None
    cache_write_1h_tokens: float | None
    cache_write_12h_tokens: float | None
    reasoning_tokens: float | None
    input_audio_tokens: float | None
    input_image_tokens: float | None
    input_video_tokens: float | None
    output_audio_tokens: float | None
    output_image_tokens: float | None
    output_video_tokens: float | None
    output_text_tokens: float | None
    cache_read_audio_tokens: float | None
    cache_read_image_tokens: float | None
    web_searches: float | None
    file_searches: float | None
    maps_searches: float | None
    x_searches: float | None
    code_executions: float | None


@dataclass(frozen=True)
class CountColumns:
    """The base of the tables that have a column for each of `UNITS`."""

    input_tokens: Floats
    output_tokens: Floats
    cache_read_tokens: Floats
    cache_write_tokens: Floats
    cache_write_1h_tokens: Floats
    cache_write_12h_tokens: Floats
    reasoning_tokens: Floats
    input_audio_tokens: Floats
    input_image_tokens: Floats
    input_video_tokens: Floats
    output_audio_tokens: Floats
    output_image_tokens: Floats
    output_video_tokens: Floats
    output_text_tokens: Floats
    cache_read_audio_tokens: Floats
    cache_read_image_tokens: Floats
    web_searches: Floats
    file_searches: Floats
    maps_searches: Floats
    x_searches: Floats
    code_executions: Floats

    def get_counts(self, unit: Unit) -> Floats:
        """Return the column of `unit`."""
        counts: Floats = getattr(self, unit.field)
        return counts


def list_subunits(parent: Unit, units: Iterable[Unit] = UNITS) -> list[Unit]:
    """List those of `units` that are directly included in the count of `parent`."""
    return [unit for unit in units if parent in unit.parents]


UNITS_BY_NAME = frozendict({unit.name: unit for unit in UNITS})
TOKEN_UNITS = tuple(unit for unit in UNITS if not unit.is_fee)
FEE_UNITS = tuple(unit for unit in UNITS if unit.is_fee)
CACHE_UNITS = tuple(unit for unit in UNITS if unit.category in ("cache_read", "cache_write"))
CACHE_LIFETIME_UNITS = tuple(unit for unit in UNITS if unit.cache_ttl_s)
# The audio, image and video parts of the input and the output.
MEDIA_UNITS = tuple(
    unit
    for unit in TOKEN_UNITS
    if unit.parents and unit not in (*CACHE_UNITS, REASONING, OUTPUT_TEXT)
)
COUNT_FIELDS = tuple(unit.field for unit in UNITS)
TOKEN_FIELDS = tuple(unit.field for unit in TOKEN_UNITS)
# A missing count is unknown in these fields, and 0 in the others.
TOTAL_TOKEN_FIELDS = (INPUT.field, OUTPUT.field)
