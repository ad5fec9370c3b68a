"""Detection of the columns that may hold prompt or reply text, which the cache must not store.

A log can have such text under any key, and an unknown key is read as metadata.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import build_mask
from routecli.base.arrow import to_bool_array
from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.workload.schema import METADATA_PREFIX

_MAX_LABEL_BYTES = 300
# Four words, several lines, a question, or a sentence in a script that has no spaces.
_TEXT_PATTERN = r"(\S+\s+){3}\S|\n|[?？。]$|[^\x00-\x7f]{10}"
_TEXT_FIELD_NAME = re.compile(
    r"(prompt|message|question|query|instruction|input|request|response|reply|answer|completion"
    r"|output|content|text|body|summary|title|reasoning|preview|snippet|excerpt|msg|utterance"
    r"|transcript|comment|description|explanation|rationale|\b[qa])s?(_raw|_?\d+)?$"
)
# A key of eight words, or in a script that has no spaces, may itself be a prompt.
_TEXT_KEY = re.compile(r"(_[^_.]+){7}|[^\x00-\x7f]{10}")


def may_hold_text(name: str, column: pa.ChunkedArray) -> bool:
    """Return whether the name or any value of `column` suggests free text."""
    is_metadata = name.startswith(METADATA_PREFIX)
    if is_metadata and (_TEXT_FIELD_NAME.search(name) or _TEXT_KEY.search(name)):
        return True
    return any(map(_has_text_value, column.chunks))


def select_request_ids(tables: ExtractedTables) -> pa.ChunkedArray:
    """Return the ids of `tables`, without those of totals, which are labels joined by spaces."""
    ids = tables.tasks["id"]
    if "is_total" not in tables.calls.column_names:
        return ids
    total_rows = tables.calls["task"].to_numpy()[to_bool_array(tables.calls["is_total"])]
    return ids.filter(~build_mask(total_rows, len(ids)))


def _has_text_value(values: pa.Array) -> bool:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary
    elif pa.types.is_list(values.type):
        values = values.flatten()
    if pa.types.is_large_string(values.type):
        return True  # Only prompts and responses have this type.
    if not pa.types.is_string(values.type) or values.null_count == len(values):
        return False
    if pc.max(pc.binary_length(values)).as_py() > _MAX_LABEL_BYTES:
        return True
    # A column of ids is large, and this test is much faster than the pattern.
    characters = np.frombuffer(values.buffers()[2], np.int8)
    is_ascii_without_spaces = characters.min(initial=127) > ord(" ")
    return not is_ascii_without_spaces and bool(
        pc.any(pc.match_substring_regex(values, _TEXT_PATTERN)).as_py()
    )
