"""The summaries, tables and warnings of `simulate` and `compare`."""

import re

import pytest

USAGE = {"input_tokens": 1000, "output_tokens": 100}
TASK = {"model": "large", **USAGE}

pytestmark = pytest.mark.usefixtures("log_path")


def assert_contains_in_order(text, *values):
    assert re.search(".*".join(map(re.escape, values)), " ".join(text.split())), text


def get_diagnostic_values(report):
    return {diagnostic["code"]: diagnostic["values"] for diagnostic in report["diagnostics"]}


def test_verdict_compares_cost_with_control(run_json, write_file):
    write_file("log.jsonl", [TASK] + [{**TASK, "model": "small"}] * 9)
    verdict = " ".join(run_json("simulate middle log.jsonl")["verdict"])
    assert_contains_in_order(
        verdict, "middle", "72% more", "$0.07", "$0.0406", "assumed", "unknown"
    )
    verdict = " ".join(run_json("simulate middle log.jsonl --baseline large")["verdict"])
    assert_contains_in_order(verdict, "middle", "75%", "$0.07", "$0.28")


def test_verdict_states_measured_quality_and_latency(run_json, write_file):
    def build_task(small_score):
        outcome = {"model": "small", **USAGE, "score": small_score, "latency_ms": 400}
        return {**TASK, "score": 1, "latency_ms": 2000, "outcomes": [outcome]}

    write_file("log.jsonl", [build_task(1)] * 900 + [build_task(0)] * 100)
    verdict = " ".join(run_json("simulate small log.jsonl")["verdict"])
    assert_contains_in_order(
        verdict, "small", "95%", "$1.40", "$28.00", "10.0", "-12.0", "-8.2", "2.0 s", "400 ms"
    )
    assert "assumed" not in verdict


def test_verdict_states_failed_task_count(run_json):
    report = run_json("simulate small log.jsonl --faults down:bolt")
    assert report["policies"][0]["failed_tasks"] == 1
    assert "1 of 1 task" in " ".join(report["verdict"])


def test_verdict_does_not_recommend_policy_that_fails_with_baseline(run_json):
    verdict = " ".join(run_json("compare middle small -w log.jsonl --faults down:acme")["verdict"])
    assert "small" in verdict
    assert "middle" not in verdict


def test_tables_show_saving_on_recorded_spend_and_on_baseline(cli, write_file):
    small_task = {**TASK, "model": "small", "agent": "b"}
    write_file("log.jsonl", [{**TASK, "agent": "a"}] + [small_task] * 9)
    simulate_stdout = cli("simulate middle log.jsonl --by agent").stdout
    assert_contains_in_order(
        simulate_stdout, "-72.4% -589.7%", "75.0% 85.5%", "b 9 $0.063 90.0% $0.0126 $0.252"
    )
    compare_stdout = cli("compare middle other -w log.jsonl").stdout
    assert_contains_in_order(compare_stdout, "middle *$0.07 -72% 75%")


def test_flag_overrides_settings_file(run_json, write_file):
    settings = {"policies": "small", "workloads": "log.jsonl", "baseline": "middle"}
    write_file("routecli.yaml", {**settings, "models": ["models.yaml"]})
    assert run_json("compare")["baseline"]["name"] == "middle"
    assert run_json("compare --baseline other")["baseline"]["name"] == "other"


def test_unmatched_rule_warns_and_leaves_quality_unchanged(run_json, write_file):
    def simulate_rule(agent):
        write_file("policy.yaml", {"rules": [{"match": {"agent": agent}, "route": "small"}]})
        return run_json("simulate policy.yaml log.jsonl")

    tasks = [{**TASK, "agent": "subagent", "score": index % 2} for index in range(40)]
    write_file("log.jsonl", tasks)
    report = simulate_rule("subagents")
    assert report["policies"][0]["quality_delta_interval"] == [0, 0]
    assert not re.search(r"\d", " ".join(report["verdict"][2:])), "no interval is reported"
    assert get_diagnostic_values(report)["unused_rules"]["rule_numbers"] == [1]
    assert "unused_rules" not in get_diagnostic_values(simulate_rule("subagent"))


def test_task_without_model_warns_of_unknown_recorded_cost(run_json, write_file):
    write_file("log.jsonl", [TASK, USAGE])
    report = run_json("simulate small log.jsonl")
    assert get_diagnostic_values(report)["unknown_recorded_cost"]["task_count"] == 1


def test_suggested_record_command_repeats_input_flags(cli, write_file):
    write_file("log.csv", "Size,Reply,model,prompt\n3,100,large,Say hello\n")
    map_flags = "--map input_tokens=Size --map output_tokens=Reply"
    stderr = cli(f"simulate small log.csv {map_flags} --max-cost 1", exit_code=1).stderr
    # The command appears in the warning and in the gate's message.
    assert stderr.count(f"--models models.yaml {map_flags} --judge large --sample") == 2
