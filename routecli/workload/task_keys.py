"""Task keys: 64-bit hashes that identify tasks and seed their random draws."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import HashKeys
from routecli.base.arrow import to_bool_array
from routecli.base.hashing import combine_hashes, hash_texts

DERIVED_ID_PREFIX = "auto-"
_DERIVED_ID_PATTERN = f"^{DERIVED_ID_PREFIX}[0-9a-f]{{16}}$"


def format_derived_id(key: int) -> str:
    """Format the id of a task that has none in the log. `hash_task_ids` maps it back to `key`."""
    return f"{DERIVED_ID_PREFIX}{key:016x}"


def hash_task_ids(ids: pa.Array) -> HashKeys:
    """Compute the key of each of `ids`. A derived id is decoded instead of hashed."""
    keys = hash_string_column(ids)
    if not to_bool_array(pc.starts_with(ids, DERIVED_ID_PREFIX)).any():  # Faster than the regex.
        return keys
    is_derived = to_bool_array(pc.match_substring_regex(ids, _DERIVED_ID_PATTERN))
    derived_keys = [
        int(derived_id.removeprefix(DERIVED_ID_PREFIX), 16)
        for derived_id in ids.filter(is_derived).to_pylist()
    ]
    keys[is_derived] = np.array(derived_keys, np.uint64)
    return keys


def hash_string_column(texts: pa.Array) -> HashKeys:
    """Hash each of `texts`, which may be dictionary-encoded. Null hashes as the empty string."""
    if pa.types.is_dictionary(texts.type):
        # The appended null is the entry that index -1 selects.
        dictionary = pa.concat_arrays([texts.dictionary, pa.nulls(1, texts.dictionary.type)])
        indices = texts.indices.fill_null(-1).to_numpy()
        return np.asarray(hash_string_column(dictionary)[indices])
    encoded_texts = texts.cast(pa.large_binary()).fill_null(b"")
    return hash_texts(encoded_texts.to_numpy(zero_copy_only=False))


def hash_row_contents(columns: list[np.ndarray | pa.Array | None], row_count: int) -> HashKeys:
    """Hash each row of `columns`. A null or NaN cell is equivalent to a column that is None."""
    keys = np.zeros(row_count, np.uint64)
    for column_index, column in enumerate(columns):
        if column is None:
            continue
        if isinstance(column, np.ndarray):
            cell_bits = column.astype(np.float64).view(np.uint64)
            is_empty = np.isnan(column)
        else:
            cell_bits = hash_string_column(column)
            is_empty = to_bool_array(column.is_null())
        keys += combine_hashes(combine_hashes(cell_bits, 0), column_index) * ~is_empty
    return keys
