"""Deduplication, dependency validation and the join of outcomes files."""

import pytest

from routecli import InputError

CALL = {"id": "t1", "model": "large", "input_tokens": 1, "output_tokens": 1}


def test_shared_id_merges_models_and_separates_calls_of_one_model(import_tasks):
    tasks = import_tasks([CALL, CALL | {"model": "small"}, CALL | {"input_tokens": 9}])
    assert [len(task.get("outcomes", ())) for task in tasks] == [1, 0]
    assert list(tasks.warning_values) == ["duplicate_task_id", "alternatives_not_billed"]
    assert tasks.warning_values["duplicate_task_id"] == {"count": 1, "ids": ["t1"]}


def test_unknown_dependency_error_names_both_ids(get_input_error):
    assert "task 't1': depends_on 't9'" in get_input_error([CALL | {"depends_on": ["t9"]}])


def test_dependency_cycle_is_rejected(get_input_error):
    rows = [CALL | {"depends_on": ["t2"]}, CALL | {"id": "t2", "depends_on": ["t1"]}]
    assert "cycle: t1, t2, t1" in get_input_error(rows)


def test_unmatched_outcomes_produce_warning(write_file, simulate_report):
    outcome = CALL | {"model": "small"}
    outcomes_path = write_file("outcomes.jsonl", [outcome, outcome | {"id": "t9"}])
    report = simulate_report(write_file("log.jsonl", [CALL]), outcomes=outcomes_path)
    values_by_code = {warning["code"]: warning["values"] for warning in report["diagnostics"]}
    assert values_by_code["unmatched_outcomes"] == {"count": 1, "files": ["outcomes.jsonl"]}


def test_outcomes_without_any_match_are_rejected(write_file, simulate_report):
    outcomes_path = write_file("outcomes.jsonl", [CALL | {"id": "t9"}])
    with pytest.raises(InputError, match=r"^outcomes.jsonl: .*--outcomes"):
        simulate_report(write_file("log.jsonl", [CALL]), outcomes=outcomes_path)
