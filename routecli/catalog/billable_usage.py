"""The quantities that a batch of calls is billed for, and their split into disjoint parts."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from routecli.base.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    RowSelection,
    has_any,
    is_constant,
    make_constant_column,
    take,
)
from routecli.catalog.rates import RateCard
from routecli.catalog.units import (
    COUNT_FIELDS,
    INPUT,
    MEDIA_UNITS,
    OUTPUT,
    OUTPUT_TEXT,
    REASONING,
    TOKEN_UNITS,
    CountColumns,
    Unit,
    list_subunits,
)

_CACHED_MEDIA_UNITS = tuple(unit for unit in TOKEN_UNITS if len(unit.parents) > 1)


@dataclass(frozen=True)
class BillableUsage(CountColumns):
    """The usage of a batch of calls to one model, with one element per call.

    Attributes:
        context_tokens: The size of the largest request, or NaN if that is `input_tokens`.
        requests: The number of calls that each row aggregates.
        tier: A `ServiceTier`.
        region: A `Region`.
        is_total: Whether the row aggregates many calls.
        time_s: The time whose prices apply.
    """

    context_tokens: Floats
    requests: Floats
    tier: Ints
    region: Ints
    is_total: Bools
    time_s: Floats

    @classmethod
    def create(cls, time_s: Floats, **columns: Array) -> Self:
        """Create the usage of calls at `time_s`. Omitted `columns` are those of a plain call."""
        call_count = len(time_s)
        default_columns: dict[str, Any] = {
            **dict.fromkeys(COUNT_FIELDS, make_constant_column(0.0, call_count)),
            **dict.fromkeys(("tier", "region"), make_constant_column(0, call_count, np.int8)),
            "context_tokens": make_constant_column(np.nan, call_count),
            "requests": make_constant_column(1.0, call_count),
            "is_total": make_constant_column(False, call_count, bool),
        }
        return cls(**default_columns | columns, time_s=time_s)

    @classmethod
    def from_table(
        cls, calls: CountColumns, rows: RowSelection, is_total: Bools, time_s: Floats
    ) -> Self:
        """Select `rows` of the table `calls`. `is_total` and `time_s` describe those rows."""
        columns = {name: take(getattr(calls, name), rows) for name in BILLED_COLUMNS}
        return cls(**columns, is_total=is_total, time_s=time_s)

    def __len__(self) -> int:
        return len(self.time_s)

    def take(self, rows: RowSelection) -> Self:
        """Select the calls at `rows`."""
        return type(self)(*(take(getattr(self, field.name), rows) for field in fields(self)))

    def get_request_tokens(self) -> Floats:
        """Return the size that selects each call's long-context rate. A total has none."""
        tokens = self.input_tokens
        if has_any(self.is_total):
            tokens = np.where(self.is_total, 0, tokens)
        if is_constant(self.context_tokens) and np.isnan(self.context_tokens[0]):
            return tokens
        return np.where(np.isnan(self.context_tokens), tokens, self.context_tokens)

    def split_tokens(self, card: RateCard) -> dict[Unit, Floats]:
        """Split the tokens into disjoint parts: each unit's count without those of its subunits.

        A call with no count for a modality of its parent is all `card.implied_unit`.
        """
        parts = {INPUT: self.input_tokens, OUTPUT: self.output_tokens}
        for unit in TOKEN_UNITS:
            if unit.parents and has_any(counts := self.get_counts(unit)):
                parts[unit] = counts
        for unit in _CACHED_MEDIA_UNITS:
            # The cache simulation can lower the reads below the logged reads of one modality.
            if unit in parts:
                parent_counts = np.minimum.reduce(list(map(self.get_counts, unit.parents)))
                parts[unit] = np.minimum(parts[unit], parent_counts)
        for unit in reversed(TOKEN_UNITS):
            for ancestor in unit.ancestors if unit in parts else ():
                if ancestor in parts:
                    parts[ancestor] = parts[ancestor] - parts[unit]
        if not parts.keys().isdisjoint(MEDIA_UNITS):
            _resolve_overlaps(parts)
        if card.implied_unit:
            self._move_to_implied_unit(parts, card.implied_unit, card.min_implied_tokens)
        return parts

    def _move_to_implied_unit(
        self, parts: dict[Unit, Floats], unit: Unit, min_tokens: float
    ) -> None:
        (parent,) = unit.parents
        modalities = list_subunits(parent, (*MEDIA_UNITS, OUTPUT_TEXT))
        stated_counts = [self.get_counts(modality) for modality in modalities]
        is_unchanged = np.any(stated_counts, axis=0) | (parts[parent] < min_tokens)
        moved_tokens = np.where(is_unchanged, 0, parts[parent])
        parts[unit] = parts.get(unit, 0) + moved_tokens
        parts[parent] = parts[parent] - moved_tokens


# The columns of `BillableUsage` that every table of calls has.
BILLED_COLUMNS = (*COUNT_FIELDS, "context_tokens", "requests", "tier", "region")


def _resolve_overlaps(parts: dict[Unit, Floats]) -> None:
    """Correct `parts` where they add up to more than the input or output, and so must overlap.

    For example, a log can count the audio tokens and the cache reads, but not the cached audio.
    """

    def remove_overlap(total_unit: Unit, units: tuple[Unit, ...]) -> Floats:
        excess_tokens = np.fmax(-parts[total_unit], 0)
        overlap: Floats = np.minimum.reduce([excess_tokens, *(parts[unit] for unit in units)])
        for unit in units:
            parts[unit] = parts[unit] - overlap
        parts[total_unit] = parts[total_unit] + overlap
        return overlap

    for unit in _CACHED_MEDIA_UNITS:
        if all(parent in parts for parent in unit.parents):
            parts[unit] = parts.get(unit, 0) + remove_overlap(INPUT, unit.parents)
    for unit in (REASONING, *MEDIA_UNITS):
        if unit in parts:
            remove_overlap(unit.parents[0], (unit,))
