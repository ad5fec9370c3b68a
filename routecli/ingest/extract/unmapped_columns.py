"""Warn about the columns of a native log that look like token counts or costs and are not billed.

Ignoring such a column may change the cost, and nothing else in the output would reveal it.
"""

import re
import shlex
from collections.abc import Iterable

from routecli.base.identifiers import to_snake_case
from routecli.ingest.extract.column_mapping import (
    find_schema_fields,
    is_mapped_header,
    resolve_field_name,
)
from routecli.ingest.read_context import ReadContext
from routecli.workload.schema import METADATA_PREFIX

_TOKEN_COUNT_NAME = re.compile(
    r"tokens|token_?(count|usage)|(^|_)(toks?|(in|out)(put)?_token)(_|$)"
)
_COST_NAME = re.compile(r"(^|_)(costs?|price|spend|spent|usd|dollars|charge|amount)(_|$)")
# Limits, rates, times and labels that are named after tokens or costs.
_NON_USAGE_WORD = re.compile(
    r"(^|_)(max|min|limit|budget|remaining|per|rate|ratio|pct|percent|time|ms|sec|center|centre"
    r"|currency|type|tier|source|id|name|saved|savings)(_|$)"
)
# The first pattern that matches the name of a token count selects its field.
_TOKEN_FIELDS_BY_PATTERN = {
    r"(?<!un)(?<!no_)(?<!non_)cach.*(writ|creat)|(writ|creat).*cach": "cache_write_tokens",
    r"(?<!un)(?<!no_)(?<!non_)cach(?!.*miss)": "cache_read_tokens",
    r"reason|think|thought": "reasoning_tokens",
    r"output|completion|response|generat|answer|candidate|(^|_)out(_|$)": "output_tokens",
    r"input|prompt|context|request|(^|_)in(_|$)": "input_tokens",
    r"total|^(n_|num_)?tokens$": "total_tokens",
}
_ANY_FIELD = "FIELD"
_CACHE_FIELDS = ("cache_read_tokens", "cache_write_tokens")


def guess_usage_field(path: str) -> str | None:
    """Return the field that the column at `path` resembles, or `FIELD` for any token count."""
    name = to_snake_case(path).replace(".", "_")
    if _NON_USAGE_WORD.search(name):
        return None
    if _COST_NAME.search(name):
        return "cost_usd"
    if not _TOKEN_COUNT_NAME.search(name):
        return None
    patterns = _TOKEN_FIELDS_BY_PATTERN.items()
    return next((field for pattern, field in patterns if re.search(pattern, name)), _ANY_FIELD)


def format_map_option(field: str, path: str) -> str:
    """Return the option that reads `field` from the column at `path`, quoted for a shell."""
    return f"--map {field}={shlex.quote(path)}"


def warn_about_unmapped_columns(
    headers: Iterable[str], paths: Iterable[str], read_context: ReadContext
) -> None:
    """Warn about each of `paths` that resembles a billed field that `headers` do not supply.

    Args:
        headers: The top-level columns of the file.
        paths: Those columns, and the dotted paths of the values nested in them.
        read_context: Supplies `--map`, and receives the warnings.
    """
    column_map = read_context.options.column_map
    supplied_fields = find_schema_fields(headers, column_map)
    if supplied_fields >= {"input_tokens", "output_tokens"} or "usage" in supplied_fields:
        supplied_fields |= {"input_tokens", "output_tokens", "total_tokens"}
    for path in paths:
        root_field = resolve_field_name(path.partition(".")[0] if path not in headers else path)
        is_metadata = root_field == "metadata" or root_field.startswith(METADATA_PREFIX)
        field = guess_usage_field(path)
        if not field or not is_metadata or is_mapped_header(path, column_map):
            continue
        # A count that its author put in `metadata` is a label, unless it resembles a missing field.
        if field in supplied_fields or (field == _ANY_FIELD and path.startswith(METADATA_PREFIX)):
            continue
        is_cost = field == "cost_usd"
        example = ", with a FIELD such as cache_read_tokens" if field == _ANY_FIELD else ""
        read_context.diagnostics.count_warning(
            "cache_column_not_mapped" if field in _CACHE_FIELDS else "usage_column_not_mapped",
            f"Column {path!r} looks like {'a cost' if is_cost else 'a token count'}, but is not "
            f"used. If it is {'the cost of each row in USD' if is_cost else 'billable'}, pass "
            f"{format_map_option(field, path)}{example}.",
            column=path,
            field=None if field == _ANY_FIELD else field,
        )
