"""Parsing of a batch of usage objects from any mix of providers."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools
from routecli.catalog.units import MEDIA_UNITS, UNITS_BY_NAME
from routecli.workload.schema import CallRecord
from routecli.workload.usage_objects.billing_fields import (
    parse_charged_costs,
    parse_fee_counts,
    parse_pricing_labels,
)
from routecli.workload.usage_objects.gemini import parse_gemini_counts
from routecli.workload.usage_objects.iterations import parse_iterations
from routecli.workload.usage_objects.json_columns import (
    EMPTY_OBJECT,
    Counts,
    JsonObjectColumns,
    extract_call_record,
)
from routecli.workload.usage_objects.openai_anthropic import parse_openai_or_anthropic_counts


class ParsedUsage(msgspec.Struct, frozen=True):
    """The native fields of a batch of usage objects.

    Attributes:
        columns: One column per field, null in the rows that have no usage object. A media count or
            a fee that is 0 in every object has no column.
        auxiliary_calls: The compactions, advisor calls and earlier attempts that were billed with
            a call, by row index.
    """

    columns: dict[str, list[Any] | pa.Array]
    auxiliary_calls: dict[int, list[CallRecord]]


def parse_usage_objects(objects: Sequence[Mapping[str, Any] | None]) -> ParsedUsage:
    """Convert the usage `objects` of any mix of providers to native columns.

    Raises:
        ValueError: An object has a non-numeric count, or no known count. The message is a
            predicate, to which the caller prepends the location, the field and the value.
    """
    try:
        usage = JsonObjectColumns([usage or EMPTY_OBJECT for usage in objects])
        counts, has_counts = _parse_token_counts(usage)
        parsed_usage = _build_parsed_usage(usage, counts, has_counts)
    except TypeError, AttributeError, OverflowError, ValueError:
        raise ValueError("has a token count that is not a number") from None
    _reject_unrecognized_objects(usage, has_counts)
    return parsed_usage


def parse_usage_object(usage: Mapping[str, Any]) -> tuple[CallRecord, list[CallRecord]]:
    """Convert one `usage` object to its call's fields, and the auxiliary calls billed with it."""
    parsed = parse_usage_objects([usage])
    return extract_call_record(parsed.columns, 0), parsed.auxiliary_calls.get(0, [])


def _parse_token_counts(usage: JsonObjectColumns) -> tuple[Counts, Bools]:
    """Return the native token counts of `usage`, and a mask of the objects that have any."""
    counts, has_counts = parse_openai_or_anthropic_counts(usage)
    for marker_path, parse_counts in (
        ("prompt_token_count", parse_gemini_counts),
        ("billed_units.input_tokens", _parse_cohere_counts),
    ):
        is_provider = usage.has_number(marker_path)
        if is_provider.any():
            provider_counts = parse_counts(usage)
            counts = {
                field: np.where(is_provider, provider_counts.get(field, 0), counts.get(field, 0))
                for field in counts | provider_counts
            }
            has_counts |= is_provider
    _limit_media_counts(counts)
    return counts, has_counts


def _parse_cohere_counts(usage: JsonObjectColumns) -> Counts:
    return {
        "input_tokens": usage.get_counts("billed_units.input_tokens"),
        "output_tokens": usage.get_counts("billed_units.output_tokens"),
    }


def _limit_media_counts(counts: Counts) -> None:
    """Limit each media count in `counts` to what is left of the billed totals that include it."""
    remaining_counts = dict(counts)
    remaining_counts["output_tokens"] = counts["output_tokens"] - counts["reasoning_tokens"]
    cached_units = (UNITS_BY_NAME["cache_read_audio"], UNITS_BY_NAME["cache_read_image"])
    for unit in (*MEDIA_UNITS, *cached_units):
        if unit.field not in counts:
            continue
        count = counts[unit.field]
        for parent in unit.parents:
            count = np.minimum(count, remaining_counts.get(parent.field, 0))
        for parent in unit.parents:
            remaining_counts[parent.field] = remaining_counts.get(parent.field, 0) - count
        counts[unit.field] = remaining_counts[unit.field] = count


def _build_parsed_usage(usage: JsonObjectColumns, counts: Counts, has_counts: Bools) -> ParsedUsage:
    """Combine the token `counts` of `usage` with its fees, labels, costs and auxiliary calls."""
    labels = parse_pricing_labels(usage)
    costs = parse_charged_costs(usage)
    auxiliary_calls, context_tokens = parse_iterations(usage, counts)
    for row_index, calls in auxiliary_calls.items():
        inherited_fields = extract_call_record(labels, row_index)
        if costs and costs["is_charged"][row_index]:  # The charge covers the whole request.
            inherited_fields |= {"cost_usd": 0, "is_charged": True}
        for call in calls:
            call.update(inherited_fields)

    columns: dict[str, Any] = labels | costs
    if any(context_tokens):
        columns["context_tokens"] = context_tokens
    null_mask = None if has_counts.all() else ~has_counts
    for field, column in (counts | parse_fee_counts(usage)).items():
        columns[field] = pa.array(column, mask=null_mask)
    return ParsedUsage(columns, auxiliary_calls)


def _reject_unrecognized_objects(usage: JsonObjectColumns, has_counts: Bools) -> None:
    """Raise ValueError if an object outside the mask `has_counts` has a non-string value."""
    for row_index in np.flatnonzero(~has_counts).tolist():
        # Gemini ends some streams with a usage object that has only the string `trafficType`.
        values = usage.objects[row_index].values()
        if any(value and not isinstance(value, str) for value in values):
            raise ValueError("has no token counts under a known key")
