import json

import pytest

import routecli
from tests.analysis.builders import MEASURED_TASKS, build_call, build_task


@pytest.fixture
def evaluate_gate(write_file, models):
    """Return a function that simulates `small` with one gate and returns the gate's result."""

    def run_simulate(gates, tasks=MEASURED_TASKS, **options):
        log_path = write_file("log.jsonl", tasks)
        result = routecli.simulate("small", log_path, gates=gates, **{"models": models, **options})
        (gate,) = result.figures.gates
        assert result.passed == gate.passed == (gate.status == "pass")
        return gate

    return run_simulate


@pytest.mark.parametrize(
    ("name", "exact_threshold", "stricter_threshold", "expected_actual"),
    [
        ("max_cost", "$0.014", 0.0139, 0.014),
        ("min_saving", "80%", "80.1%", 0.8),  # Against the recorded spend. Against large it is 95%.
        ("max-quality-drop", "10%", 0.099, 0.1),
        ("max_p95_ms", 500, "499", 500),
    ],
)
def test_threshold_is_inclusive(
    evaluate_gate, name, exact_threshold, stricter_threshold, expected_actual
):
    gate = evaluate_gate({name: exact_threshold})
    assert gate.passed
    assert gate.actual == pytest.approx(expected_actual)
    assert not evaluate_gate({name: stricter_threshold}).passed


def test_saving_is_against_baseline_without_recorded_spend(evaluate_gate):
    tasks = [{"outcomes": task["outcomes"]} for task in MEASURED_TASKS]
    gate = evaluate_gate({"min_saving": "90%"}, tasks)
    assert (gate.passed, gate.against) == (True, "large")


@pytest.mark.parametrize("gates", [{"max_quality_drop": "100%"}, {"max_p95_ms": 1e9}])
def test_unknown_metric_is_inconclusive(evaluate_gate, gates):
    gate = evaluate_gate(gates, [build_call("large")])
    assert (gate.status, gate.actual) == ("inconclusive", None)


@pytest.mark.parametrize("gates", [{"max_cost": 100}, {"min_saving": "1%"}])
def test_carried_over_tokens_fail_cost_gate_without_assumed_ratios(
    evaluate_gate, models, write_file, gates
):
    tasks = [build_call("large")]
    gate = evaluate_gate(gates, tasks)
    assert gate.status == "inconclusive"

    ratios = {"input_token_ratio": 1, "output_token_ratio": 1.5}
    ratios_path = write_file("ratios.yaml", {"models": {"small": {"assume": ratios}}})
    assert evaluate_gate(gates, tasks, models=[models, ratios_path]).passed


def test_carried_over_baseline_fails_only_saving_gate(evaluate_gate):
    tasks = [{"outcomes": [build_call("small")]}]
    assert "large" in evaluate_gate({"min_saving": "1%"}, tasks, baseline="large").objection
    assert evaluate_gate({"max_cost": 1}, tasks, baseline="large").passed


def test_more_failed_tasks_than_control_fails_gate(evaluate_gate):
    gate = evaluate_gate({"max_cost": 100}, faults="down:bolt")
    assert (gate.status, gate.actual) == ("fail", 0)
    assert "10 tasks" in gate.objection


@pytest.mark.parametrize(
    ("name", "passing_limit", "failing_limit"),
    [
        ("max_cost", 10, 1),
        ("min_saving", "50%", "99%"),
        ("max_quality_drop", "50%", "1%"),
        ("max_p95_ms", 5000, 100),
    ],
)
def test_gate_on_estimate_compares_bounds(
    evaluate_gate, write_file, name, passing_limit, failing_limit
):
    tasks = [build_task(number, score=1, latency_ms=900) for number in range(1000)]
    sample = [
        build_task(
            number,
            "small",
            score=int(number % 5 > 0),
            output_tokens=10 + 5 * number,
            latency_ms=200 + 10 * number,
            weight=10,
        )
        for number in range(100)
    ]
    outcomes = write_file("sample.jsonl", sample)
    gate = evaluate_gate({name: passing_limit}, tasks, outcomes=outcomes)
    assert gate.status == "pass"
    assert gate.bounds[0] < gate.actual < gate.bounds[1]
    assert evaluate_gate({name: failing_limit}, tasks, outcomes=outcomes).status == "fail"
    assert evaluate_gate({name: gate.actual}, tasks, outcomes=outcomes).status == "inconclusive"


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (build_call("unlisted-model"), {"skip_unpriced": True}),
        (build_call("large", input_tokens=-1), {"skip_bad_rows": True}),
        (build_call("large", service_tier="flex"), {}),
    ],
)
def test_cost_gate_on_incomplete_total_is_inconclusive(report_spend, task, options):
    (gate,) = report_spend([build_call("large"), task], gates={"max_cost": 1}, **options).gates
    assert gate.status == "inconclusive"


def test_logged_client_error_fails_no_gate(evaluate_gate):
    tasks = [*MEASURED_TASKS, {"id": "rejected", "model": "middle", "error": 400}]
    assert evaluate_gate({"max_cost": 1}, tasks).passed
    assert evaluate_gate({"max_quality_drop": "10%"}, tasks).passed


def test_policy_that_cannot_replay_keeps_spend_and_passes_no_gate(report_spend):
    policy = {"name": "text", "rules": [{"match": {"contains": ["prove"]}, "route": "small"}]}
    report = report_spend(MEASURED_TASKS, policies=[policy], gates={"max_cost": 1})
    assert report.recorded.cost_usd == pytest.approx(0.07)
    assert [(gate.run, gate.status) for gate in report.gates] == [("text", "inconclusive")]


def test_recorded_errors_do_not_fail_gate_on_recorded_run(report_spend):
    tasks = [build_call("large"), build_call("large", error=503)]
    (gate,) = report_spend(tasks, gates={"max_cost": 1}).gates
    assert (gate.run, gate.passed) == ("as recorded", True)


def test_flag_overrides_only_same_gate_in_settings(measured_project, write_file, cli):
    gate_settings = "gates:\n  max-cost: $1,000\n  min-saving: 99%\n"
    write_file("routecli.yaml", f"workloads: log.jsonl\nmodels: models.yaml\n{gate_settings}")

    def list_thresholds(flags, exit_code):
        report = json.loads(cli(f"simulate small {flags} --format json", exit_code).stdout)
        return [(gate["name"], gate["limit"]) for gate in report["gates"]]

    assert list_thresholds("", 1) == [("max-cost", 1000), ("min-saving", 0.99)]
    assert list_thresholds("--min-saving 50%", 0) == [("max-cost", 1000), ("min-saving", 0.5)]


def test_failed_gate_still_writes_report(measured_project, cli, tmp_path):
    result = cli("compare small middle --max-cost 0.069 -o out.md", exit_code=1)
    passed_line, failed_line = [line for line in result.stderr.splitlines() if "max-cost" in line]
    assert all(text in passed_line for text in ("passed", "small", "$0.069", "$0.014"))
    assert all(text in failed_line for text in ("failed", "middle", "$0.069", "$0.070"))
    assert "1 of 2 gates" in (tmp_path / "out.md").read_text()
