"""Reader for Cursor's usage events CSV, in which a row totals the calls of one agent turn."""

import re

from routecli.base.identifiers import to_snake_case
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.ingest.formats.table_format import (
    TableSchema,
    define_table_format,
    join_labels,
    map_labels,
    sum_counts,
)

# The four counts are disjoint: `Input (w/ Cache Write)` is the cache writes alone.
_INPUT_COLUMNS = ("input_w_cache_write", "input_w_o_cache_write", "cache_read")
_UNCHARGED_KIND = re.compile(r"not?\s+charge", re.IGNORECASE)
_EFFORT_SUFFIX = re.compile(r"-(minimal|low|medium|high|xhigh)(?=(-thinking)?$)")
_VERSION_FIRST_CLAUDE_NAME = re.compile(r"^claude-([4-9](?:\.\d)?)-([a-z]+)$")


def _parse_model(name: str | None) -> str | None:
    """Convert a `name` such as `claude-4.5-opus-high-thinking` to the provider's, if it has one."""
    if name is None:
        return None
    base_name = _EFFORT_SUFFIX.sub("", name).removesuffix("-thinking")
    if match := _VERSION_FIRST_CLAUDE_NAME.match(base_name):
        base_name = f"claude-{match[2]}-{match[1].replace('.', '-')}"
    return base_name if find_builtin_model(base_name) else name


def _parse_reasoning_effort(name: str | None) -> str | None:
    match = _EFFORT_SUFFIX.search(name or "")
    return match[1] if match and _parse_model(name) != name else None


def _select_amount(kind: str | None, *costs: str | None) -> str | None:
    """Return the first of `costs` that is an amount, and not a word such as `Included`."""
    if "api_key" in to_snake_case(kind or ""):
        return None  # The provider bills a call that uses the customer's own key.
    for cost in filter(None, costs):
        if cost.lower() == "free":
            return "0"
        if any(map(str.isdigit, cost)):
            return cost
    return None


_AMOUNT_COLUMNS = ("kind", "cost", "cost_to_you")
_SCHEMA = TableSchema(
    {
        "id": join_labels("cursor", "date", "user", "model", "output_tokens", *_INPUT_COLUMNS),
        "is_provider_id": True,
        "is_total": True,
        "timestamp": "date",
        "model": map_labels(_parse_model, "model"),
        "requested_model": "model",
        "reasoning_effort": map_labels(_parse_reasoning_effort, "model"),
        "input_tokens": sum_counts(*_INPUT_COLUMNS),
        "cache_write_tokens": sum_counts("input_w_cache_write"),
        "cache_read_tokens": sum_counts("cache_read"),
        "output_tokens": sum_counts("output_tokens"),
        "cost_usd": map_labels(_select_amount, *_AMOUNT_COLUMNS),
        "is_charged": map_labels(lambda *cells: bool(_select_amount(*cells)), *_AMOUNT_COLUMNS),
        "metadata.kind": "kind",
        "metadata.max_mode": "max_mode",
        "metadata.user": "user",
    },
    is_skipped=map_labels(lambda kind: bool(_UNCHARGED_KIND.search(kind or "")), "kind"),
    skip_warning=(
        "cursor_uncharged_rows_skipped",
        "Errored or aborted rows skipped because Cursor did not charge for them: {count}.",
    ),
    has_derived_ids=True,
)
FORMAT = define_table_format("cursor", _SCHEMA, {"input_w_o_cache_write"})
