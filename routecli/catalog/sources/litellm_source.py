"""Prices and limits from the table that litellm ships, read without importing litellm."""

import mmap
import re
from bisect import bisect_right
from functools import cache, cached_property, lru_cache
from typing import Any
lazy from importlib.metadata import version

import msgspec

from routecli.base.timestamps import SECONDS_PER_DAY, parse_iso_timestamp
from routecli.catalog.litellm_files import find_price_table_path
from routecli.catalog.rates import ZERO_RATE, RateCard, RateTiers, ServiceTier
from routecli.catalog.units import FEE_UNITS, REASONING, TOKEN_UNITS

_TIER_SUFFIXES = {
    ServiceTier.STANDARD: "",
    ServiceTier.BATCH: "_batches",
    ServiceTier.FLEX: "_flex",
    ServiceTier.PRIORITY: "_priority",
    ServiceTier.ULTRAFAST: "_ultrafast",
    ServiceTier.BALANCED: "_balanced",
}
_TOKEN_PRICED_MODES = ("chat", "responses", "completion", "embedding", "rerank", "moderation")
_THRESHOLD_INFIX = re.compile(r"_above_(\d+)k_tokens")
_TIME_RANGE = re.compile(r"(\d+):(\d+)-(\d+):(\d+)")


class LitellmPriceHistory(msgspec.Struct, frozen=True, dict=True):
    """The `PriceHistory` of the `row` that litellm's table has under `name`."""

    name: str
    row: dict[str, Any]

    @property
    def source(self) -> str:
        return _get_source_name()

    @property
    def provider(self) -> str:
        """The provider, as litellm names it."""
        return str(self.row.get("litellm_provider", ""))

    @cached_property
    def change_times_s(self) -> list[float]:
        changes = self.row.get("scheduled_pricing", [])
        return sorted(parse_iso_timestamp(change["effective_at"]) for change in changes)

    @property
    def daily_change_offsets_s(self) -> list[float]:
        return sorted({offset_s for window in self._off_peak_windows_s for offset_s in window})

    def get_rate_card(self, time_s: float, tier: ServiceTier) -> RateCard | None:
        """Return the rates for `tier` at `time_s`, or None if there is no input rate."""
        if tier not in _TIER_SUFFIXES:
            return None
        key = (bisect_right(self.change_times_s, time_s), self._is_off_peak(time_s), tier)
        if key not in self._rate_cards:
            self._rate_cards[key] = self._build_rate_card(time_s, tier)
        return self._rate_cards[key]

    @cached_property
    def _rate_cards(self) -> dict[tuple[int, bool, ServiceTier], RateCard | None]:
        """The cards built so far, by number of scheduled changes, off-peak flag and tier."""
        return {}

    def _build_rate_card(self, time_s: float, tier: ServiceTier) -> RateCard | None:
        row = self._build_effective_row(time_s)
        rates = {
            unit.name: rate_tiers
            for unit in TOKEN_UNITS
            if unit.litellm_key
            and (
                rate_tiers := self._extract_rate_tiers(row, unit.litellm_key, _TIER_SUFFIXES[tier])
            )
        }
        # Many rows repeat the output rate for reasoning, without its long-context rates.
        if rates.get(REASONING.name) == rates.get("output", ())[:1]:
            del rates[REASONING.name]
        # An input rate of zero can be a missing price, so the model is not treated as free.
        if "input" not in rates:
            is_free = row.get("mode") == "moderation" and row.get("input_cost_per_token") == 0
            return RateCard({"input": ZERO_RATE, "output": ZERO_RATE}) if is_free else None
        if tier != ServiceTier.STANDARD:
            rates = self._fill_missing_tier_rates(rates, time_s)
        return RateCard(
            {"output": ZERO_RATE, **rates},
            usd_per_1k=_extract_fees(row),
            usd_per_request=row.get("input_cost_per_request", 0.0),
        )

    @cached_property
    def _off_peak_windows_s(self) -> list[tuple[float, float]]:
        """The start and end of each off-peak period, in seconds after UTC midnight."""
        hours_utc = str(self.row.get("off_peak_pricing", {}).get("hours_utc"))
        windows_s: list[tuple[float, float]] = []
        for match in _TIME_RANGE.finditer(hours_utc):
            start_hour, start_minute, end_hour, end_minute = map(int, match.groups())
            start_s = start_hour * 3600 + start_minute * 60
            end_s = end_hour * 3600 + end_minute * 60
            windows_s.append((start_s, end_s))
        return windows_s

    def _build_effective_row(self, time_s: float) -> dict[str, Any]:
        """Return the row with the scheduled and off-peak prices that apply at `time_s`."""
        row = dict(self.row)
        for change in self.row.get("scheduled_pricing", []):
            if parse_iso_timestamp(change["effective_at"]) <= time_s:
                row |= change
        if self._is_off_peak(time_s):
            row |= row["off_peak_pricing"]
        return row

    def _is_off_peak(self, time_s: float) -> bool:
        # The modulo handles a window that spans midnight.
        return any(
            (time_s - start_s) % SECONDS_PER_DAY < (end_s - start_s) % SECONDS_PER_DAY
            for start_s, end_s in self._off_peak_windows_s
        )

    def _fill_missing_tier_rates(
        self, rates: dict[str, RateTiers], time_s: float
    ) -> dict[str, RateTiers]:
        """Complete a service tier's `rates` with the standard ones, scaled like its input rate."""
        standard_card = self.get_rate_card(time_s, ServiceTier.STANDARD)
        if not standard_card:
            return rates
        _, input_rate = rates["input"][0]
        scaled_card = standard_card.scale_rates(input_rate / standard_card.get_base_rate("input"))
        return {**scaled_card.usd_per_mtok, **rates}

    def _extract_rate_tiers(self, row: dict[str, Any], field: str, tier_suffix: str) -> RateTiers:
        """Read the base and long-context rates of `field` from `row`, per million tokens."""
        rates_by_threshold = {
            int(level["range"][0]): level.get(field + tier_suffix)
            for level in row.get("tiered_pricing", [])
            if "range" in level
        }
        for key, threshold in _index_rate_keys(tuple(row)).get(field + tier_suffix, ()):
            rates_by_threshold.setdefault(threshold, row[key])
        # A zero rate (DeepSeek's cache writes) means no surcharge, so the parent's rate applies.
        if not rates_by_threshold.get(0):
            return ()
        # xAI's thresholds are inclusive, and those of `RateTiers` are exclusive.
        threshold_offset = 1 if self.provider == "xai" else 0
        return tuple(
            (max(threshold - threshold_offset, 0), rate * 1e6)
            for threshold, rate in sorted(rates_by_threshold.items())
            if rate
        )


@cache
def _index_rate_keys(keys: tuple[str, ...]) -> dict[str, list[tuple[str, int]]]:
    """Group a row's `keys` by their name without `_above_Nk_tokens`, each with its threshold."""
    index: dict[str, list[tuple[str, int]]] = {}
    for key in keys:
        match = _THRESHOLD_INFIX.search(key)
        name = key.replace(match[0], "") if match else key
        index.setdefault(name, []).append((key, int(match[1]) * 1000 if match else 0))
    return index


def _extract_fees(row: dict[str, Any]) -> dict[str, float]:
    """Return the tool fees in `row`, in USD per thousand calls."""
    fees = {}
    for unit in FEE_UNITS:
        key = unit.litellm_key or ""
        rate = row.get(key)
        if isinstance(rate, dict):
            rate = rate.get("search_context_size_medium")  # The providers' default size.
        if rate is not None:
            fees[unit.name] = rate if "per_1k" in key else rate * 1000
    return fees


def list_litellm_model_names() -> list[str]:
    """List the lower-case name of every row, including the rows without token prices."""
    return list(read_price_table())


def find_litellm_row(name: str) -> dict[str, Any] | None:
    """Return the row under exactly the lower-case `name`, even if it has no token prices."""
    raw_row = read_price_table().get(name)
    return None if raw_row is None else msgspec.json.decode(raw_row, type=dict[str, Any])


@lru_cache(maxsize=4096)
def find_litellm_prices(name: str) -> LitellmPriceHistory | None:
    """Return the prices under exactly the lower-case `name`, if that model is priced by token."""
    row = find_litellm_row(name)
    if row is None:
        return None
    if "alias_of" in row:
        return find_litellm_prices(row["alias_of"].lower())
    if row.get("mode") not in _TOKEN_PRICED_MODES:
        return None
    prices = LitellmPriceHistory(name, row)
    return prices if prices.get_rate_card(0, ServiceTier.STANDARD) else None


@cache
def read_price_table() -> dict[str, msgspec.Raw]:
    """Index the table by lower-case name. Rows stay undecoded, because a run reads only a few."""
    with find_price_table_path().open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    rows = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    return {name.lower(): row for name, row in rows.items()}


@cache
def _get_source_name() -> str:
    """Return litellm's name and version. Reading the package's metadata takes milliseconds."""
    return f"litellm {version('litellm')}"
