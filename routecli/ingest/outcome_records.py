"""Reread the text of answers, which the scan dropped, from the logs and the outcomes files."""

from collections.abc import Iterator, Sequence
from typing import Any

from routecli.base.arrays import Ints
from routecli.base.json_codec import decode_if_json
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.read_context import ReadContext, ReadOptions
from routecli.ingest.sources import SourceFile
from routecli.ingest.split_reader import read_outcome_batches
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import Workload

type Record = dict[str, Any]
type _AnswerKey = tuple[str, str]  # The task id and the model key.


def read_answer_records(
    workload: Workload, outcome_files: Sequence[SourceFile], catalog: ModelCatalog, rows: Ints
) -> dict[int, Record]:
    """Map each of `rows`, which are answers in `workload.outcomes`, to its full record.

    A line of `outcome_files` that only scores a logged answer fills the fields that the log lacks.
    """
    outcomes = workload.outcomes
    locators = outcomes.locator[rows]
    log_records = dict(workload.record_reader.read_records(locators[locators >= 0]))
    task_ids = workload.tasks.get_ids(outcomes.task[rows])
    required_ids = set(task_ids)
    file_records = {
        key: record
        for key, record in _iter_answer_lines(outcome_files, catalog)
        if key[0] in required_ids
    }
    records = {}
    for row, locator, task_id in zip(rows.tolist(), locators.tolist(), task_ids, strict=True):
        record = log_records.get(locator, {})
        if record and (position := int(outcomes.position[row])):
            record = decode_if_json(record["outcomes"])[position - 1]
        model_name = outcomes.model.get_name(row)
        model_key = catalog.resolve_model(model_name).key if model_name else ""
        logged_values = {field: value for field, value in record.items() if value is not None}
        records[row] = file_records.get((task_id, model_key), {}) | logged_values
    return records


def _iter_answer_lines(
    outcome_files: Sequence[SourceFile], catalog: ModelCatalog
) -> Iterator[tuple[_AnswerKey, Record]]:
    """Yield each current answer in `outcome_files` with its key."""
    read_context = ReadContext(ReadOptions(input_format="routecli", skip_bad_rows=True))
    for file in outcome_files:
        for batch in read_outcome_batches(file, read_context):
            for record in map(batch.get_record, range(batch.row_count)):
                is_answer = record.get("purpose") in (None, CallPurpose.ANSWER)
                if is_answer and not record.get("context"):
                    model_key = catalog.resolve_model(str(record.get("model"))).key
                    yield (str(record.get("id")), model_key), record
