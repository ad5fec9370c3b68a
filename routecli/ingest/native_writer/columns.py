"""Conversion of a workload's tables to Arrow columns in the native schema, excluding text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Array, Bools, Floats, Ints
from routecli.base.arrow import is_present
from routecli.base.call_status import format_status
from routecli.base.call_type import CallType
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.rates import Region, ServiceTier
from routecli.catalog.units import COUNT_FIELDS, TOTAL_TOKEN_FIELDS
from routecli.workload.schema import PURPOSES, CallPurpose
from routecli.workload.tables import CategoricalColumn, OutcomeTable, Workload
from routecli.workload.task_keys import format_derived_id, hash_task_ids

type ArrowColumns = dict[str, pa.Array]

_MEASUREMENT_FIELDS = (
    *("cost_usd", "latency_ms", "score", "confidence"),
    *("weight", "sequential_max_sample", "cost_checkpoints"),
)


def build_task_ids(workload: Workload, requires_id: Bools) -> pa.Array:
    """Build an `id` column from which a later scan derives the same task keys as in `workload`.

    An explicit id is kept if it hashes to the task's key, and is otherwise replaced by a derived
    id. A task without an explicit id gets a derived id only where `requires_id` is set.
    """
    tasks = workload.tasks
    if tasks.explicit_id is None:
        explicit_ids = pa.nulls(len(tasks), pa.string())
    else:
        explicit_ids = tasks.explicit_id.combine_chunks().cast(pa.string())
    has_different_key = hash_task_ids(explicit_ids) != tasks.key
    is_derived = np.where(is_present(explicit_ids), has_different_key, requires_id)
    derived_ids = list(map(format_derived_id, tasks.key[is_derived].tolist()))
    return pc.replace_with_mask(
        explicit_ids, pa.array(is_derived), pa.array(derived_ids, pa.string())
    )


def find_recorded_answers(outcomes: OutcomeTable) -> Bools:
    """Return a mask of the `outcomes` that are written at the top level of their task's row."""
    return outcomes.is_recorded & outcomes.has_purpose(CallPurpose.ANSWER)


def build_task_columns(
    workload: Workload, task_ids: pa.Array, catalog: ModelCatalog
) -> ArrowColumns:
    """Build the task-level columns of `workload`, with `task_ids` as the `id` column.

    `call_type` is left out where a scan with `catalog` would infer `chat`.
    """
    tasks = workload.tasks
    outcomes = workload.outcomes
    is_recorded_answer = find_recorded_answers(outcomes)
    input_tokens = np.array(tasks.input_tokens)
    input_tokens[outcomes.task[is_recorded_answer]] = outcomes.input_tokens[is_recorded_answer]
    times_us = np.round(np.nan_to_num(tasks.time_s) * 1e6).astype(np.int64)
    labels = {
        **tasks.labels,
        "call_type": _remove_default_call_types(workload, catalog),
        "reasoning_effort": _get_top_level_efforts(workload),
    }
    label_columns = {
        field: _build_dictionary_array(column)
        for field, column in labels.items()
        if field != "model"
    }
    columns = {
        "id": task_ids,
        "timestamp": pa.array(times_us, pa.timestamp("us", "UTC"), mask=np.isnan(tasks.time_s)),
        **label_columns,
        "input_tokens": _build_number_array(input_tokens),
        "is_total": build_flag_array(tasks.is_total),
        "prompt_chars": _build_number_array(tasks.prompt_chars),
        "wide_share": pa.array(np.array(tasks.wide_share), from_pandas=True),
        "leaf": pa.array(tasks.leaf, mask=tasks.leaf),  # True is the default.
    }
    edges = workload.dependencies  # Shape (edge count, 2): a task and the task it depends on.
    if len(edges):
        edges = edges[np.argsort(edges[:, 0], kind="stable")]
        dependency_ids = task_ids.take(edges[:, 1])
        columns["depends_on"] = build_list_array(dependency_ids, edges[:, 0], len(tasks))
    return _drop_null_columns(columns)


def _remove_default_call_types(workload: Workload, catalog: ModelCatalog) -> CategoricalColumn:
    """Return the `call_type` labels, with null for each chat task that has only chat models."""
    outcomes = workload.outcomes
    is_non_chat_by_code = [
        catalog.resolve_model(name).call_type != CallType.CHAT for name in outcomes.model.names
    ]
    is_required = ~workload.tasks.is_chat
    is_required[outcomes.task[outcomes.model.map_values(is_non_chat_by_code, False)]] = True
    call_types = workload.tasks.get_label_column("call_type")
    return CategoricalColumn(np.where(is_required, call_types.codes, -1), call_types.names)


def _get_top_level_efforts(workload: Workload) -> CategoricalColumn:
    """Return the `reasoning_effort` of each task's recorded answer, or else the task's label."""
    outcomes = workload.outcomes
    task_efforts = workload.tasks.get_label_column("reasoning_effort")
    call_efforts = outcomes.reasoning_effort
    rows = np.flatnonzero(find_recorded_answers(outcomes) & (call_efforts.codes >= 0))
    codes = np.array(task_efforts.codes)
    codes[outcomes.task[rows]] = call_efforts.codes[rows] + len(task_efforts.names)
    return CategoricalColumn(codes, [*task_efforts.names, *call_efforts.names])


def build_call_columns(outcomes: OutcomeTable) -> ArrowColumns:
    """Build the call-level columns of `outcomes`. Default values are written as null."""
    count_columns = {}
    for field in COUNT_FIELDS:
        default = None if field in TOTAL_TOKEN_FIELDS else 0
        count_columns[field] = _build_number_array(getattr(outcomes, field), default)
    status_names = list(map(format_status, range(outcomes.status.max(initial=0) + 1)))
    columns = {
        "model": _build_dictionary_array(outcomes.model),
        "purpose": _build_enum_array(outcomes.purpose, [purpose.value for purpose in PURPOSES]),
        "context": _build_dictionary_array(outcomes.context),
        "reasoning_effort": _build_dictionary_array(outcomes.reasoning_effort),
        "population": _build_dictionary_array(outcomes.population),
        **count_columns,
        "context_tokens": _build_number_array(outcomes.context_tokens),
        "requests": _build_number_array(outcomes.requests, default=1),
        "service_tier": _build_enum_array(
            outcomes.tier, [tier.name.lower() for tier in ServiceTier]
        ),
        "inference_geo": _build_enum_array(
            outcomes.region, [region.name.lower() for region in Region]
        ),
        **{field: _build_number_array(getattr(outcomes, field)) for field in _MEASUREMENT_FIELDS},
        "scored_by": _build_dictionary_array(outcomes.scored_by),
        "is_charged": build_flag_array(outcomes.is_charged),
        "check_passed": pa.array(outcomes.check_passed == 1, mask=np.isnan(outcomes.check_passed)),
        "is_partial": build_flag_array(outcomes.is_partial),
        "selected": build_flag_array(outcomes.is_selected & ~outcomes.is_recorded),
        "error": _build_enum_array(outcomes.status, status_names),
    }
    return _drop_null_columns(columns)


def build_list_array(values: pa.Array, row_indices: Ints, row_count: int) -> pa.Array:
    """Group `values` into `row_count` lists by sorted `row_indices`. Empty lists are null."""
    offsets = np.searchsorted(row_indices, np.arange(row_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(np.diff(offsets) == 0))


def build_flag_array(flags: Bools) -> pa.Array:
    """Convert `flags` to a boolean array with null in place of False."""
    return pa.array(np.array(flags), mask=~flags)


def _build_dictionary_array(column: CategoricalColumn) -> pa.DictionaryArray:
    """Convert `column` to a dictionary array. Negative codes are null."""
    indices = pa.array(np.array(column.codes, np.int32), mask=column.codes < 0)
    return pa.DictionaryArray.from_arrays(indices, pa.array(column.names, pa.string()))


def _build_enum_array(codes: Array, names: Sequence[str]) -> pa.DictionaryArray:
    """Convert `codes` to a dictionary array of `names`. Code 0, the default, is null."""
    return _build_dictionary_array(CategoricalColumn(np.where(codes == 0, -1, codes), names))


def _build_number_array(values: Floats, default: float | None = None) -> pa.Array:
    """Convert `values` to int64 if all are integral, else float64. NaN and `default` are null."""
    is_null = np.isnan(values) | (values == default)
    filled_values = np.where(is_null, 0, values).astype(np.float64)
    has_fractions = (filled_values % 1).any()
    return pa.array(
        filled_values if has_fractions else filled_values.astype(np.int64), mask=is_null
    )


def _drop_null_columns(columns: ArrowColumns) -> ArrowColumns:
    return {name: column for name, column in columns.items() if column.null_count < len(column)}
