"""Select the spans of a trace that are real API calls.

This runs after the scan, because the spans of one trace may be spread over several files.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Bools, Ints
from routecli.base.arrow import to_bool_array, to_float_array
from routecli.base.hashing import combine_hashes
from routecli.ingest.assemble.row_groups import find_best_rows
from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.workload.metadata_overflow import OVERFLOW_FIELD
from routecli.workload.schema import METADATA_PREFIX, ORIGIN_FIELDS, SPAN_KINDS, SpanKind
from routecli.workload.task_keys import format_derived_id
lazy from routecli.ingest.assemble.overflow_merging import inherit_overflows

_MAX_TREE_DEPTH = 200  # Also terminates the traversal of a cycle.
_SPAN_COLUMNS = ("span", "parent_span", "span_kind", "trace", "emitter")


class _SpanForest:
    """The span trees, with one node for each span id that a record has or names as its parent.

    Node 0 means "no span".

    Attributes:
        span_keys: The hashed span id of each node.
        parents: The parent of each node.
        record_nodes: The node of each record.
        record_parents: The parent node of each record.
    """

    def __init__(self, records: pa.Table) -> None:
        span_keys = records["span"].fill_null(0).to_numpy()
        parent_keys = records["parent_span"].fill_null(0).to_numpy()
        all_keys = np.r_[np.uint64(0), span_keys, parent_keys]
        self.span_keys, nodes = np.unique(all_keys, return_inverse=True)
        self.record_nodes, self.record_parents = nodes[1:].reshape(2, -1)
        self.parents = np.zeros(len(self.span_keys), np.int64)
        has_edge = (self.record_nodes > 0) & (self.record_parents > 0)
        self.parents[self.record_nodes[has_edge]] = self.record_parents[has_edge]

    def build_node_mask(self, record_mask: Bools) -> Bools:
        """Convert `record_mask` to a mask of nodes."""
        node_mask = np.zeros(len(self.span_keys), bool)
        node_mask[self.record_nodes[record_mask]] = True
        node_mask[0] = False
        return node_mask

    def find_ancestors(self, record_mask: Bools, is_boundary_node: Bools) -> Bools:
        """Return a mask of the records that are ancestors of those in `record_mask`.

        The traversal does not continue above a node in `is_boundary_node`.
        """
        is_visited = np.zeros(len(self.span_keys), bool)
        nodes = self.record_parents[record_mask]
        while len(nodes := nodes[(nodes > 0) & ~is_visited[nodes]]):
            is_visited[nodes] = True
            nodes = self.parents[nodes[~is_boundary_node[nodes]]]
        return np.asarray(is_visited[self.record_nodes])

    def find_nearest_ancestors(self, is_target_node: Bools) -> Ints:
        """Return each record's nearest ancestor in `is_target_node`, or else its root node."""
        ancestors = self.record_parents.copy()
        pending_rows = np.arange(len(ancestors))
        for _ in range(_MAX_TREE_DEPTH):
            nodes = ancestors[pending_rows]
            pending_rows = pending_rows[~is_target_node[nodes] & (self.parents[nodes] > 0)]
            if not len(pending_rows):
                break
            ancestors[pending_rows] = self.parents[ancestors[pending_rows]]
        return np.asarray(ancestors)


def select_call_spans(tables: ExtractedTables) -> tuple[ExtractedTables, int]:
    """Remove the spans in `tables` that are not distinct calls. Other records are kept.

    Returns:
        The remaining records, with the labels that they inherit from their ancestors, and the
        number of spans that duplicated a call.
    """
    records = tables.tasks
    if "span_kind" not in records.column_names:
        return tables, 0
    forest = _SpanForest(records)
    kind_codes = records["span_kind"].fill_null(-1).to_numpy()
    kind_masks = {kind: kind_codes == code for code, kind in enumerate(SPAN_KINDS)}
    is_duplicate = _find_duplicate_spans(forest, kind_masks, tables.calls)

    columns = dict(zip(records.column_names, records.columns, strict=True))
    _unify_span_ids(columns, forest, kind_masks, tables.calls)
    for name, column in columns.items():
        if name == OVERFLOW_FIELD:
            columns[name] = inherit_overflows(column, _find_ancestors_with_value(column, forest))
        elif name in ORIGIN_FIELDS or name.startswith(METADATA_PREFIX):
            columns[name] = _inherit_from_ancestors(column, forest)
    if "trace" in columns:
        conversations = columns.get("conversation", columns["trace"])
        columns["conversation"] = _coalesce_columns(conversations, columns["trace"])
    if kind_masks[SpanKind.REPLAYABLE].any():
        _qualify_ids_by_root(columns, kind_masks[SpanKind.REPLAYABLE], forest)
    calls = _add_cache_tokens_by_emitter(columns, tables.calls)

    tasks = pa.table({name: columns[name] for name in columns if name not in _SPAN_COLUMNS})
    is_kept = ~(is_duplicate | kind_masks[SpanKind.TOOL] | kind_masks[SpanKind.WRAPPER])
    return ExtractedTables(tasks, calls).filter_tasks(is_kept), int(is_duplicate.sum())


def _find_duplicate_spans(
    forest: _SpanForest, kind_masks: dict[SpanKind, Bools], calls: pa.Table
) -> Bools:
    """Return a mask of the spans that describe the same call as a descendant or their parent."""
    is_call = kind_masks[SpanKind.CALL]
    is_attempt = kind_masks[SpanKind.ATTEMPT]
    # A call that a tool makes is not part of the call that requested the tool.
    is_tool_node = forest.build_node_mask(kind_masks[SpanKind.TOOL])
    # A call without output, such as an embedding, cannot be the source of an ancestor's output.
    has_output = np.zeros(len(is_call), bool)
    has_output[calls["task"].to_numpy()] = calls["output_tokens"].to_numpy() > 0

    is_duplicate = is_call & forest.find_ancestors(is_call & has_output, is_tool_node)
    is_duplicate |= is_call & ~has_output & forest.find_ancestors(is_call, is_tool_node)
    is_duplicate |= is_attempt & forest.find_ancestors(is_call | is_attempt, is_tool_node)
    is_distinct_call_node = forest.build_node_mask(is_call & ~is_duplicate)
    is_duplicate |= is_attempt & is_distinct_call_node[forest.record_parents]
    return is_duplicate


def _unify_span_ids(
    columns: dict[str, pa.ChunkedArray],
    forest: _SpanForest,
    kind_masks: dict[SpanKind, Bools],
    calls: pa.Table,
) -> None:
    """Give a span that was written at its start the id of its end, which has the response's id."""
    is_call = kind_masks[SpanKind.CALL]
    is_model_span = (is_call | kind_masks[SpanKind.ATTEMPT]) & (forest.record_nodes > 0)
    rows = np.flatnonzero(is_model_span)
    nodes = forest.record_nodes[rows]
    if "id" not in columns or np.bincount(nodes).max(initial=0) < 2:
        return
    has_ended = np.zeros(len(is_call), bool)
    if "latency_ms" in calls.column_names:
        has_ended[calls["task"].to_numpy()[to_float_array(calls["latency_ms"]) > 0]] = True
    completeness = has_ended[rows] * 2 + is_call[rows]
    best_indices = find_best_rows(nodes, completeness, columns["key"].to_numpy()[rows])
    is_incomplete = completeness < completeness[best_indices]
    source_rows = np.arange(len(is_call))
    source_rows[rows[is_incomplete]] = rows[best_indices[is_incomplete]]
    for name in ("key", "id"):
        columns[name] = columns[name].take(source_rows)


def _find_ancestors_with_value(column: pa.ChunkedArray, forest: _SpanForest) -> Ints:
    """Return the row of each record's nearest ancestor that has a value in `column`, or -1."""
    has_value = to_bool_array(column.is_valid())
    value_row_by_node: Ints = np.full(len(forest.span_keys), -1)
    value_row_by_node[forest.record_nodes[has_value]] = np.flatnonzero(has_value)
    value_row_by_node[0] = -1
    return value_row_by_node[forest.find_nearest_ancestors(value_row_by_node >= 0)]


def _inherit_from_ancestors(column: pa.ChunkedArray, forest: _SpanForest) -> pa.ChunkedArray:
    """Fill each null of `column` from the record's nearest ancestor that has a value."""
    ancestor_rows = _find_ancestors_with_value(column, forest)
    rows = np.where(to_bool_array(column.is_valid()), np.arange(len(column)), ancestor_rows)
    return column.take(pa.array(rows, mask=rows < 0))


def _coalesce_columns(column: pa.ChunkedArray, fallback: pa.ChunkedArray) -> pa.ChunkedArray:
    """Fill the nulls of `column` from `fallback`, keeping the dictionary encoding."""
    concatenated = pa.chunked_array([*column.chunks, *fallback.chunks], column.type)
    row_count = len(column)
    return concatenated.take(np.arange(row_count) + row_count * to_bool_array(column.is_null()))


def _qualify_ids_by_root(
    columns: dict[str, pa.ChunkedArray], is_replayable: Bools, forest: _SpanForest
) -> None:
    """Combine the ids in `is_replayable`, which are unique only within a tree, with their root."""
    root_nodes = forest.find_nearest_ancestors(np.zeros(len(forest.span_keys), bool))
    keys = columns["key"].to_numpy()
    qualified_keys = combine_hashes(combine_hashes(keys, 0), forest.span_keys[root_nodes])
    columns["key"] = np.where(is_replayable, qualified_keys, keys)
    ids = pa.array(map(format_derived_id, qualified_keys[is_replayable].tolist()), pa.string())
    columns["id"] = pc.replace_with_mask(columns["id"].combine_chunks(), is_replayable, ids)


def _add_cache_tokens_by_emitter(
    task_columns: dict[str, pa.ChunkedArray], calls: pa.Table
) -> pa.Table:
    """Add cached tokens to `input_tokens` for every span of an emitter that excludes them.

    One span with `input_excludes_cache`, whose own count is already corrected, shows the convention
    of its emitter. Updates `task_columns` in place, and returns the updated `calls`.
    """
    if "emitter" not in task_columns or "input_excludes_cache" not in calls.column_names:
        return calls
    task_rows = calls["task"].to_numpy()
    emitters = task_columns["emitter"].fill_null(0).to_numpy()[task_rows]
    is_corrected = to_bool_array(calls["input_excludes_cache"])
    needs_correction = np.isin(emitters, emitters[is_corrected & (emitters > 0)]) & ~is_corrected
    cache_columns = [calls["cache_read_tokens"].to_numpy(), calls["cache_write_tokens"].to_numpy()]
    cache_tokens = np.nansum(cache_columns, axis=0)

    task_tokens = task_columns["input_tokens"].to_numpy().copy()
    task_tokens[task_rows[needs_correction]] += cache_tokens[needs_correction]
    task_columns["input_tokens"] = task_tokens
    call_tokens = pa.array(calls["input_tokens"].to_numpy() + cache_tokens * needs_correction)
    return calls.drop_columns("input_tokens").append_column("input_tokens", call_tokens)
