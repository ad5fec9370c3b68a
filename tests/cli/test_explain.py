"""The `explain` command."""

import json

import pytest

CALL = {"model": "large", "input_tokens": 1000, "output_tokens": 100, "latency_ms": 900, "score": 1}
UNCERTAIN_OUTCOME = {
    **CALL,
    "model": "small",
    "score": 0,
    "latency_ms": 100,
    "response": "I'm not sure at all.",
}
CASCADE = {
    "cascade": [
        {"route": "small", "accept": {"by": "heuristic", "min_confidence": 0.8}},
        {"route": {"model": "large", "fallback": "other", "backoff": {"initial_ms": 250}}},
    ]
}
POLICY = {
    "rules": [
        {"match": {"tools": {"gte": 3}, "category": "code"}, "route": "large"},
        {"match": {"contains": ["代码", "bug"]}, "route": "middle"},
        {"match": {}, "route": CASCADE},
    ]
}


@pytest.fixture
def run_explain(cli, write_file, models):
    write_file("p.yaml", POLICY)
    task = {**CALL, "id": "a", "category": "chat", "prompt": "[red]Hi\x1b[2J"}
    write_file("w.jsonl", [task | {"outcomes": [UNCERTAIN_OUTCOME]}])

    def run_command(arguments, **cli_options):
        return cli(f"explain p.yaml --models models.yaml {arguments}", **cli_options)

    return run_command


@pytest.fixture
def explain_json(run_explain):
    return lambda arguments: json.loads(run_explain(f"{arguments} --format json").stdout)


def test_steps_list_rules_cascade_steps_and_fallbacks_in_order(explain_json):
    explanation = explain_json("-w w.jsonl --task a --faults down:acme")
    # A list has the values that a decision's text must contain. A dict has a call's fields.
    expected_steps = [
        ["rule 1", "chat", "code", "tools is 0", ">= 3"],
        ["rule 2", "代码", "bug"],
        ["rule 3", "cascade"],
        ["cascade step 1", "small"],
        {"model": "small", "status": "ok"},
        ["rejected", "0.8"],
        ["cascade step 2", "large"],
        {"model": "large", "status": "503"},
        ["250 ms"],
        ["fallback 1", "other"],
        {"model": "other", "status": "ok"},
    ]
    for step, expected in zip(explanation["steps"], expected_steps, strict=True):
        if isinstance(expected, dict):
            assert step.items() >= expected.items()
        else:
            assert all(value in step["text"] for value in expected), step
    assert explanation["result"]["cost_usd"] == pytest.approx(0.0014 + 0.0028)
    assert explanation["result"]["score"] is None
    assert explanation["result"]["evidence"]["quality"] == "unknown"
    assert explanation["recorded"]["cost_usd"] == 0.028
    assert explanation["baseline"]["status"] == "503"


def test_table_starts_with_result_and_escapes_prompt(run_explain):
    stdout = run_explain("-w w.jsonl --task a", columns=80).stdout
    headline = stdout.splitlines()[0]
    assert "large" in headline
    assert "$0.0294" in headline
    assert r"[red]Hi\x1b[2J" in stdout


def test_task_costs_sum_to_simulate_cost(cli, explain_json, write_file):
    write_file("p.yaml", {"model": "large", "fallback": "other", "breaker": {"failures": 2}})
    tasks = [{**CALL, "id": index, "timestamp": 1_800_000_000 + index} for index in range(3)]
    write_file("w.jsonl", tasks)
    explanations = [
        explain_json(f"-w w.jsonl --task {task['id']} --faults down:acme") for task in tasks
    ]
    stdout = cli(
        "simulate p.yaml w.jsonl --models models.yaml --faults down:acme --format json"
    ).stdout
    (run,) = json.loads(stdout)["policies"]
    total_cost_usd = sum(explanation["result"]["cost_usd"] for explanation in explanations)
    assert total_cost_usd == pytest.approx(run["cost_usd"])
    first_step_text = explanations[2]["steps"][0]["text"]
    assert all(value in first_step_text for value in ("large", "breaker", "acme", "open"))


def test_prompt_is_routed_by_keyword(explain_json):
    assert explain_json("'看看这段代码'")["result"]["model"] == "middle"


def test_prompt_is_routed_by_fields(explain_json):
    fields = "--field tools=3 --field category=code --field input_tokens=1000"
    result = explain_json(f"hello {fields}")["result"]
    assert result["model"] == "large"
    assert result["cost_usd"] == pytest.approx(0.06)


def test_prompt_trace_ends_at_decision_that_needs_a_response(run_explain, explain_json):
    explanation = explain_json("hello")
    assert explanation["result"]["cost_usd"] is None
    assert "large" in explanation["steps"][-1]["text"]
    assert "depends on" in run_explain("hello").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "--task"),
        ("hello --task a", "either"),
        ("-w w.jsonl --task b", "--task 'b': no such task in w.jsonl. First task ids: a"),
        ("hello --field tools", "--field tools: expected NAME=VALUE"),
        ("hello --field tools=lots", "tools is 'lots'"),
        ("hello --field categry=a", "Did you mean 'category'"),
    ],
)
def test_usage_error_names_argument(run_explain, arguments, expected):
    assert expected in run_explain(arguments, exit_code=2).stderr
