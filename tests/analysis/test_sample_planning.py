import shlex

import pytest

from tests.analysis.builders import build_call, build_task, get_diagnostic_values
from tests.conftest import MODELS

TEAM_POLICY = {"rules": [{"match": {"metadata.team": "search"}, "route": "small"}]}


def build_sendable_tasks(numbers, model="large", **fields):
    """Build tasks whose prompt is long enough to account for their input tokens."""
    return [build_task(number, model, prompt="word " * 1000, **fields) for number in numbers]


def build_sample(size, task_count, loss_count=0, **fields):
    return [
        build_task(
            number, "small", score=int(number >= loss_count), weight=task_count / size, **fields
        )
        for number in range(size)
    ]


def list_flag_values(command, flag):
    arguments = shlex.split(command)
    return [arguments[index + 1] for index, argument in enumerate(arguments) if argument == flag]


def test_command_samples_only_the_moved_team(simulate_policy, write_file, cli):
    # A dry run requires an endpoint, and sends nothing to it.
    endpoint = {"base_url": "http://127.0.0.1:1/v1"}
    write_file("models.yaml", {"models": {name: MODELS[name] | endpoint for name in MODELS}})
    tasks = build_sendable_tasks(range(50), "middle", metadata={"team": "search"})
    tasks += build_sendable_tasks(range(50, 100), "other", metadata={"team": "legal"})
    report = simulate_policy(TEAM_POLICY | {"baseline": "large"}, tasks)
    command = get_diagnostic_values(report, "missing_outcomes")["command"]
    assert list_flag_values(command, "--model") == ["small"]
    assert list_flag_values(command, "--where") == ["metadata.team=search"]
    assert list_flag_values(command, "--sample") == ["50"]
    cli([*shlex.split(command)[1:], "--dry-run"])


def test_command_includes_baseline_that_is_the_control(simulate_policy):
    report = simulate_policy("small", build_sendable_tasks(range(5), "middle"), baseline="large")
    assert get_diagnostic_values(report, "missing_outcomes")["models"] == ["small", "large"]


@pytest.mark.parametrize(("fields", "expected_judges"), [({}, ["large"]), ({"reference": "4"}, [])])
def test_command_has_judge_unless_tasks_have_references(simulate_policy, fields, expected_judges):
    report = simulate_policy("small", build_sendable_tasks(range(5), **fields))
    command = get_diagnostic_values(report, "missing_outcomes")["command"]
    assert list_flag_values(command, "--judge") == expected_judges


@pytest.mark.parametrize("fields", [{}, {"prompt": "word " * 1000, "is_excerpt": True}])
def test_no_command_without_sendable_requests(simulate_policy, fields):
    report = simulate_policy("small", [build_call("large", **fields)], gates={"max_cost": 1})
    assert get_diagnostic_values(report, "missing_outcomes")["command"] is None
    assert report.gates[0].sample_plan.command is report.policies[0].sample_plan.command is None


def test_transcript_output_does_not_mention_record(write_file, models, cli):
    write_file("log.jsonl", [build_call("large", is_excerpt=True)])
    result = cli("simulate small log.jsonl --models models.yaml --max-cost 1", exit_code=1)
    assert "routecli record" not in result.output


def test_no_command_for_unchanged_tasks(simulate_policy):
    report = simulate_policy("recorded", build_sendable_tasks(range(5)))
    assert "missing_outcomes" not in [diagnostic.code for diagnostic in report.diagnostics]


def test_planned_sample_decides_gate(simulate_policy, write_file):
    tasks = build_sendable_tasks(range(2000), score=1, reference="4")

    def evaluate_gate(sample_size):
        outcomes = write_file("sample.jsonl", build_sample(sample_size, len(tasks)))
        gates = {"max_quality_drop": "2%"}
        return simulate_policy("small", tasks, outcomes=outcomes, gates=gates).gates[0]

    gate = evaluate_gate(100)
    plan = gate.sample_plan
    assert (gate.status, plan.kind) == ("inconclusive", "larger_sample")
    assert plan.additional_tasks == plan.required_tasks - 100
    assert plan.cost_usd == pytest.approx(plan.additional_tasks * 0.0014)
    assert list_flag_values(plan.command, "--sample") == [str(plan.required_tasks)]
    assert list_flag_values(plan.command, "-o") == ["sample.jsonl"]
    assert evaluate_gate(plan.required_tasks).status == "pass"


def test_truncated_answers_are_counted(simulate_policy, write_file):
    sample = build_sample(40, 100)
    for outcome in sample[:3]:
        outcome["finish_reason"] = "length"
    tasks = [build_task(number) for number in range(100)]
    report = simulate_policy("small", tasks, outcomes=write_file("sample.jsonl", sample))
    values = get_diagnostic_values(report, "truncated_answers")
    assert values == {"model": "small", "count": 3, "sample_size": 40}
    assert report.policies[0].truncated_answers == 3
