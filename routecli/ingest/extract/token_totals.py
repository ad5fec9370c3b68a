"""Make `input_tokens` and `output_tokens` the inclusive totals of a call, and validate them."""

from typing import Any

import numpy as np

from routecli.base.arrays import Floats
from routecli.catalog.units import (
    CACHE_READ,
    CACHE_UNITS,
    CACHE_WRITE,
    INPUT,
    OUTPUT,
    REASONING,
    TOKEN_UNITS,
    Unit,
    list_subunits,
)
from routecli.ingest.extract.column_parser import ColumnParser


def _list_subtotal_rules() -> list[tuple[Unit, list[Unit]]]:
    """List each unit with a group of disjoint subunits, whose sum its count must include."""
    rules = []
    for unit in TOKEN_UNITS:
        cache_subunits = list_subunits(unit, CACHE_UNITS)
        rules.append((unit, cache_subunits))
        # A modality can overlap with the cached tokens and with the reasoning tokens.
        rules += [(unit, [other]) for other in list_subunits(unit) if other not in cache_subunits]
    return rules


_SUBTOTAL_RULES = _list_subtotal_rules()


def add_cache_tokens_to_input(columns: dict[str, Any]) -> None:
    """Make `input_tokens` include the cached tokens in rows with `input_excludes_cache`."""
    if "input_excludes_cache" in columns and INPUT.field in columns:
        cache_tokens = _sum_counts(columns, CACHE_READ, CACHE_WRITE)
        columns[INPUT.field] = columns[INPUT.field] + cache_tokens * columns["input_excludes_cache"]


def apply_stated_totals(columns: dict[str, Any], total_tokens: Floats) -> None:
    """Add the excess of `total_tokens` over input plus output to the count that omits it.

    An excess that equals the cache counts, with or without the reasoning count, shows that the
    input excludes the cache. Any other excess is reasoning that the output excludes.
    """
    if INPUT.field not in columns:
        return
    input_tokens = columns[INPUT.field]
    output_tokens = columns.get(OUTPUT.field, np.nan)
    reasoning_tokens = _sum_counts(columns, REASONING)
    excess_tokens = np.fmax(total_tokens - input_tokens - output_tokens, 0)
    if excess_tokens.any():
        omitted_input_tokens = np.zeros(len(total_tokens))
        for units in ((CACHE_WRITE,), (CACHE_READ, CACHE_WRITE)):
            cache_tokens = _sum_counts(columns, *units)
            is_omitted = excess_tokens == cache_tokens + reasoning_tokens
            is_omitted |= (excess_tokens == cache_tokens) & (excess_tokens != reasoning_tokens)
            omitted_input_tokens = np.where(is_omitted, cache_tokens, omitted_input_tokens)
        omitted_output_tokens = excess_tokens - omitted_input_tokens
        columns[INPUT.field] = input_tokens + omitted_input_tokens
        columns[OUTPUT.field] = output_tokens + omitted_output_tokens
        if omitted_output_tokens.any():
            columns[REASONING.field] = np.maximum(reasoning_tokens, omitted_output_tokens)

    lacks_output = np.isnan(output_tokens) & (total_tokens > input_tokens)
    if lacks_output.any():
        stated_tokens = columns.get(OUTPUT.field, np.nan)
        columns[OUTPUT.field] = np.where(lacks_output, total_tokens - input_tokens, stated_tokens)


def validate_token_subtotals(parser: ColumnParser, columns: dict[str, Any]) -> None:
    """Reject the rows in which a token count is less than the counts that it must include."""
    for unit, subunits in _SUBTOTAL_RULES:
        present_fields = [subunit.field for subunit in subunits if subunit.field in columns]
        if not present_fields:
            continue
        subtotals = np.asarray(_sum_counts(columns, *subunits))
        totals = columns.get(unit.field, np.full(len(subtotals), np.nan))
        # A missing `output_tokens` is valid: it is later counted from the response.
        if unit is not OUTPUT:
            totals = np.nan_to_num(totals)
        for row in np.flatnonzero(subtotals > totals).tolist():
            parser.reject_row(
                row,
                f"{' + '.join(present_fields)} is {subtotals[row]:.0f}, above {unit.field} "
                f"({totals[row]:.0f}), which must include it. If the log counts them "
                "separately, add them, or log the provider's `usage` object unchanged",
            )


def _sum_counts(columns: dict[str, Any], *units: Unit) -> Floats | float:
    """Add up the counts of `units` in `columns`, in which a missing count is 0."""
    return sum(np.nan_to_num(columns[unit.field]) for unit in units if unit.field in columns)
