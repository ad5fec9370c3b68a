import csv
import json

import pytest

import routecli
from routecli.analysis.recommendation import select_featured_policy
from tests.analysis.builders import MEASURED_TASKS, build_call, build_task


def build_scored_tasks(task_count, loss_counts, model="large", score=1):
    """Build tasks on which each model of `loss_counts` scores 0 that many times, and else 1."""
    return [
        build_task(
            number,
            model,
            score=score,
            outcomes=[
                build_call(name, score=int(number >= loss_count))
                for name, loss_count in loss_counts.items()
            ],
        )
        for number in range(task_count)
    ]


@pytest.fixture
def compare_policies(write_file, models):
    """Return a function that compares `policies` on `tasks` and returns the report."""

    def run_compare(policies, tasks, **options):
        log_path = write_file("log.jsonl", tasks)
        return routecli.compare(policies, log_path, models=models, **options).figures

    return run_compare


def list_test_results(report):
    return [run.non_inferiority for run in report.policies]


def test_cheapest_passing_policy_is_recommended(compare_policies):
    tasks = build_scored_tasks(1000, {"small": 100, "other": 19, "middle": 0})
    report = compare_policies(["small", "other", "middle"], tasks)
    assert list_test_results(report) == ["fail", "inconclusive", "pass"]
    assert report.recommended_policy == "middle"
    assert report.verdict[0].startswith("middle ")
    assert report.recorded.non_inferiority is report.baseline.non_inferiority is None


def test_quality_gate_sets_margin(compare_policies):
    tasks = build_scored_tasks(1000, {"small": 100, "middle": 0})
    report = compare_policies(["small", "middle"], tasks, gates={"max_quality_drop": "15%"})
    assert (report.quality_margin, report.recommended_policy) == (0.15, "small")


def test_few_lossless_tasks_support_no_recommendation(compare_policies):
    report = compare_policies(["small", "middle"], build_scored_tasks(4, {"small": 0, "middle": 0}))
    assert list_test_results(report) == ["inconclusive", "inconclusive"]
    assert report.recommended_policy is None
    plan = report.policies[0].sample_plan
    assert (plan.kind, plan.available_tasks, plan.command) == ("log_too_small", 4, None)
    assert plan.required_tasks > 4


def test_unscored_policy_is_not_recommended(compare_policies):
    report = compare_policies(["small"], [build_task(0, outcomes=[build_call("small")])])
    assert (list_test_results(report), report.recommended_policy) == (["inconclusive"], None)


@pytest.mark.parametrize("policy", ["large", "recorded"])
def test_policy_that_saves_nothing_is_not_recommended(compare_policies, policy):
    report = compare_policies([policy], build_scored_tasks(1000, {"large": 0}, model="middle"))
    assert (list_test_results(report), report.recommended_policy) == (["pass"], None)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ("recorded", "small")), ({"baseline": "large"}, ("baseline", None))],
)
def test_control_decides_recommendation(compare_policies, options, expected):
    tasks = build_scored_tasks(1000, {"small": 100, "large": 0}, model="middle", score=0.5)
    report = compare_policies(["small"], tasks, **options)
    assert (report.control, report.recommended_policy) == expected
    assert report.baseline.name == "large"


def test_baseline_is_control_without_recorded_models(compare_policies):
    tasks = [{"outcomes": task["outcomes"]} for task in MEASURED_TASKS]
    assert compare_policies(["small"], tasks).control == "baseline"


def test_policy_that_fails_every_task_is_not_featured(compare_policies):
    report = compare_policies(["small", "middle"], [build_task(0)], faults="down:bolt")
    assert select_featured_policy(report).name == "middle"


def test_recommended_policy_is_none_without_policies(report_spend):
    assert report_spend(MEASURED_TASKS).recommended_policy is None


def test_csv_has_test_results(write_file, models, cli):
    write_file("log.jsonl", build_scored_tasks(1000, {"small": 100, "middle": 0}))
    output = cli("compare small middle -w log.jsonl --models models.yaml --format csv").stdout
    rows = [
        (row["run"], row["control"], row["non_inferiority"], row["recommended"])
        for row in csv.DictReader(output.splitlines())
        if (row["role"], row["breakdown"]) == ("policy", "total")
    ]
    assert rows == [("small", "recorded", "fail", "false"), ("middle", "recorded", "pass", "true")]


def test_verdict_leads_with_changed_policy(write_file, models, cli):
    write_file("log.jsonl", build_scored_tasks(1000, {"small": 100, "other": 50, "middle": 0}))
    command = "compare middle edited.yaml -w log.jsonl --models models.yaml"
    write_file("edited.yaml", {"model": "other"})
    cli(f"{command} -o earlier.json")
    write_file("edited.yaml", {"model": "small"})
    report = json.loads(cli(f"{command} --against earlier.json --format json").stdout)
    assert report["recommended_policy"] == "middle"
    assert all(text in report["verdict"][0] for text in ("edited", "$2.80", "$1.40"))
