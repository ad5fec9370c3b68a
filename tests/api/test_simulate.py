"""`simulate` and `compare` in the Python API, and the views of their `Result`."""

import json
import subprocess
import sys

import pandas as pd
import pytest

import routecli

CALL = {"model": "large", "input_tokens": 1000, "output_tokens": 100}
TASKS = [{"id": "a", "category": "easy", **CALL}, {"id": "=1+1", "category": "hard", **CALL}]
POLICY = {"rules": [{"match": {"category": "easy"}, "route": "small"}]}


@pytest.fixture
def log_path(write_file):
    return write_file("log.jsonl", TASKS)


def test_result_views_are_dataframes(log_path, models):
    result = routecli.simulate(POLICY, log_path, models=models, by="category")
    assert list(result.summary.index) == ["policy", "baseline", "recorded"]
    assert result.summary.loc["policy", "cost_usd"] == pytest.approx(0.0294)
    assert result.summary["quality"].isna().all()
    assert result.models.loc["policy", "calls"].to_dict() == {"large": 1, "small": 1}
    assert result.by("category").loc[("policy", "easy"), "cost_usd"] == pytest.approx(0.0014)
    assert list(result.ledger()["reason"]) == ["rule 1 (category is easy)", "no rule matched"]


def test_by_rejects_field_that_was_not_requested(log_path, models):
    result = routecli.simulate(POLICY, log_path, models=models)
    with pytest.raises(routecli.InputError, match="by='category'"):
        result.by("category")


def test_diagnostics_correspond_to_warnings(log_path, models):
    result = routecli.simulate("small", log_path, models=models)
    assert [diagnostic.message for diagnostic in result.diagnostics] == result.warnings
    assert "carried_over_tokens" in {diagnostic.code for diagnostic in result.diagnostics}


def test_dataframe_and_mapping_are_accepted_instead_of_files():
    models = {
        "custom": {"input_usd_per_mtok": 1, "output_usd_per_mtok": 4},
        "large": {"like": "custom"},
    }
    frame = pd.DataFrame(TASKS).assign(timestamp=pd.to_datetime(["2026-12-01", "2026-12-02"]))
    report = routecli.simulate("custom", frame, models=models).figures
    assert report.policies[0].cost_usd == pytest.approx(0.0028)
    assert report.workload.end == "2026-12-02T00:00:00Z"


def test_dataframe_with_mixed_types_matches_its_file(write_file, models):
    outcome = {"model": "small", "usage": {"prompt_tokens": 900, "completion_tokens": 90}}
    tasks = [
        {"id": 7, **CALL, "metadata": {"team": "ads"}, "outcomes": [outcome], "leaf": True},
        {"id": "b", **CALL, "tools": [{"name": "grep"}], "depends_on": [7], "score": 0.5},
        {**CALL, "tools": 2, "messages": [{"role": "user", "content": "Why?"}], "leaf": False},
    ]
    matches = [{"metadata.team": "ads"}, {"contains": "why", "tools": 2, "leaf": False}]
    policy = {"rules": [{"match": match, "route": "small"} for match in matches]}
    frame_ledger = routecli.simulate(policy, pd.DataFrame(tasks), models=models).ledger()
    file_ledger = routecli.simulate(policy, write_file("log.jsonl", tasks), models=models).ledger()
    pd.testing.assert_frame_equal(frame_ledger, file_ledger)
    assert sorted(frame_ledger["model"]) == ["large", "small", "small"]


def test_json_matches_command_line(log_path, models, cli):
    stdout = cli("simulate small log.jsonl --models models.yaml --format json").stdout
    assert stdout == routecli.simulate("small", log_path, models=models).render("json")


@pytest.mark.parametrize(
    ("path", "read_ledger", "expected_formula_id"),
    [("calls.csv", pd.read_csv, "'=1+1"), ("calls.parquet", pd.read_parquet, "=1+1")],
)
def test_ledger_file_sums_to_policy_costs(log_path, models, path, read_ledger, expected_formula_id):
    result = routecli.compare([POLICY, "other"], log_path, models=models, ledger=path)
    ledger = read_ledger(path)
    costs_usd = ledger.groupby("policy")["cost_usd"].sum().to_dict()
    assert costs_usd == pytest.approx({run.name: run.cost_usd for run in result.figures.policies})
    assert set(ledger["task"]) == {"a", expected_formula_id}


def test_duplicate_policy_names_are_numbered(log_path, models):
    names = routecli.compare([POLICY, POLICY], log_path, models=models).summary.index
    assert list(names[:2]) == ["policy (1)", "policy (2)"]


def test_inline_policy_is_validated(log_path, models):
    with pytest.raises(routecli.InputError, match="unknown key 'rulez'"):
        routecli.simulate({"rulez": []}, log_path, models=models)


def test_result_is_independent_of_row_order(write_file, models):
    def simulate_to_json(tasks):
        policy = {"split": {"small": 1, "large": 1}}
        result = routecli.simulate(policy, write_file("log.jsonl", tasks), models=models)
        return json.loads(result.render("json"))

    tasks = [{"id": f"t{index}", **CALL, "timestamp": 1796083200 + index} for index in range(50)]
    assert simulate_to_json(tasks) == simulate_to_json(tasks[::-1])


def test_replay_does_not_import_slow_libraries(log_path, models):
    script = (
        "import sys, routecli; routecli.simulate('gpt-4o', 'log.jsonl', models='models.yaml');"
        "print(*{'litellm', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
