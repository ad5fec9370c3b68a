import json
from pathlib import Path

import pytest

from tests.analysis.builders import MEASURED_TASKS

pytestmark = pytest.mark.usefixtures("measured_project")


def test_policies_are_paired_by_name(write_file, cli):
    write_file("policies/main.yaml", {"model": "middle"})
    cli("compare policies large -o earlier.json")
    write_file("policies/main.yaml", {"model": "small"})
    command = "compare policies other --against earlier.json"

    changed, added, removed = json.loads(cli(f"{command} --format json").stdout)["against"][
        "policies"
    ]
    assert (changed["name"], changed["now"]["quality"]) == ("main", 0.9)
    assert (added["name"], added["earlier"]) == ("other", None)
    assert (removed["name"], removed["now"]) == ("large", None)

    markdown = cli(f"{command} --format markdown").stdout
    assert r"| main | \$0.07 → \$0.014 (-80.0%) | 100.0% → 90.0% (-10.0) |" in markdown
    assert "other (new)" in markdown
    assert "large (removed)" in markdown


def test_workload_match_ignores_file_name_and_row_order(write_file, cli):
    cli("simulate middle -o earlier.json")
    write_file("moved.jsonl", MEASURED_TASKS[::-1])
    result = cli("simulate small moved.jsonl --against earlier.json --format json")
    (policy_diff,) = json.loads(result.stdout)["against"]["policies"]
    assert policy_diff["earlier"]["cost_usd"] == pytest.approx(0.07)
    assert policy_diff["now"]["cost_usd"] == pytest.approx(0.014)


@pytest.mark.parametrize(
    "tasks",
    [MEASURED_TASKS[1:], [MEASURED_TASKS[0] | {"output_tokens": 999}, *MEASURED_TASKS[1:]]],
    ids=["task removed", "token count changed"],
)
def test_different_workload_is_rejected(write_file, cli, tasks):
    cli("simulate small -o earlier.json")
    write_file("log.jsonl", tasks)
    result = cli("simulate small --against earlier.json", exit_code=2)
    assert "--against earlier.json: the workloads differ" in result.stderr


def test_price_change_produces_warning(write_file, cli):
    cli("simulate small -o earlier.json")
    write_file("discount.yaml", {"models": {"small": {"discount": 0.5}}})
    result = cli(
        "simulate small --against earlier.json --models models.yaml --models discount.yaml "
        "--format json"
    )
    (diagnostic,) = json.loads(result.stdout)["diagnostics"]
    assert diagnostic["code"] == "prices_changed"
    assert diagnostic["values"] == {"path": "earlier.json", "models": ["small"]}


@pytest.mark.parametrize("content", ["", "[]", '{"schema": 1}', b"\xff\xfe\xfd"])
def test_invalid_result_file_is_rejected(write_file, cli, content):
    write_file("earlier.json", content)
    result = cli("simulate small --against earlier.json", exit_code=2)
    assert "--against earlier.json: not a routecli result" in result.stderr


def test_previous_result_is_not_overwritten(cli):
    cli("simulate small -o earlier.json")
    original_content = Path("earlier.json").read_bytes()
    result = cli("simulate middle --against earlier.json -o earlier.json", exit_code=2)
    assert "earlier.json" in result.stderr
    assert Path("earlier.json").read_bytes() == original_content
