"""Determine the call type of each record: from the log, or else from its model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from routecli.base.arrays import Ints, equals_scalar, has_any, make_constant_column
from routecli.base.call_type import CALL_TYPES, INPUT_ONLY_CALL_TYPES, CallType, parse_call_type
from routecli.catalog.model import ModelInfo
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import CategoricalColumn, OutcomeTable, TaskTable

_UNKNOWN_CODE = -1
_CHAT_CODE = CALL_TYPES.index(CallType.CHAT)


def resolve_call_types(
    tasks: TaskTable, outcomes: OutcomeTable, models: Sequence[ModelInfo]
) -> tuple[TaskTable, OutcomeTable]:
    """Set the `call_type` label of all `tasks`, and complete the counts of non-chat `outcomes`.

    `models` has the catalog entry of each name in `outcomes.model`.
    """
    logged_types = tasks.get_label_column("call_type")
    logged_codes = [_encode_call_type(parse_call_type(name)) for name in logged_types.names]
    model_codes = [_encode_call_type(model.call_type) for model in models]
    if {*logged_codes, *model_codes} <= {_CHAT_CODE, _UNKNOWN_CODE}:
        codes = make_constant_column(0, len(tasks), np.int32)
        call_types = CategoricalColumn(codes, [CallType.CHAT.value])
    else:
        codes = logged_types.map_values(logged_codes, _UNKNOWN_CODE)
        catalog_codes = _find_catalog_codes(outcomes, model_codes, len(tasks))
        codes = np.where(codes == _UNKNOWN_CODE, catalog_codes, codes).astype(np.int32)
        call_types = CategoricalColumn(codes, [call_type.value for call_type in CALL_TYPES])
        outcomes = _fill_output_tokens(outcomes, codes)
    return replace(tasks, labels={**tasks.labels, "call_type": call_types}), outcomes


def _encode_call_type(call_type: CallType | None) -> int:
    return _UNKNOWN_CODE if call_type is None else CALL_TYPES.index(call_type)


def _find_catalog_codes(outcomes: OutcomeTable, model_codes: list[int], task_count: int) -> Ints:
    """Return the call type of each task's top-level answer model, or else of a nested one."""
    codes_by_call = outcomes.model.map_values(model_codes, _CHAT_CODE)
    is_answer = outcomes.has_purpose(CallPurpose.ANSWER)
    is_top_level = equals_scalar(outcomes.position, 0)
    codes = np.full(task_count, _CHAT_CODE, np.int8)
    for is_source in (is_answer & ~is_top_level, is_answer & is_top_level):
        codes[outcomes.task[is_source]] = codes_by_call[is_source]
    return codes


def _fill_output_tokens(outcomes: OutcomeTable, codes_by_task: Ints) -> OutcomeTable:
    """Replace a missing `output_tokens` with 0 in the input-only calls that have an input count."""
    input_only_codes = list(map(CALL_TYPES.index, INPUT_ONLY_CALL_TYPES))
    is_missing = np.isin(codes_by_task[outcomes.task], input_only_codes)
    is_missing &= np.isnan(outcomes.output_tokens) & ~np.isnan(outcomes.input_tokens)
    if not has_any(is_missing):
        return outcomes
    return replace(outcomes, output_tokens=np.where(is_missing, 0.0, outcomes.output_tokens))
