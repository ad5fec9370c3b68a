"""The calls that `simulate --live` and `compare --live` send for each kind of policy."""

import json
from collections import Counter

import pytest

import routecli
from tests.loopback import CONTEXT_OVERFLOW_REPLY, Reply

RECORDED_FIELDS = {
    "model": "large",
    "input_tokens": 10,
    "output_tokens": 5,
    "latency_ms": 900,
    "score": 1,
}
CLASSIFIER = {"classifier": {"model": "small", "labels": {"easy": "small", "hard": "medium"}}}
HEURISTIC_TEST = {"by": "heuristic", "min_confidence": 0.85}
CASCADE = {"cascade": [{"route": "small", "accept": HEURISTIC_TEST}, "medium"]}
VERIFIER_TEST = {"by": "judge", "model": "medium"}
VERIFIED_CASCADE = {"cascade": [{"route": "small", "accept": VERIFIER_TEST}, "large"]}
OFFLINE_COMMAND = "simulate policy.yaml tasks.jsonl --outcomes outcomes.jsonl --format json"
PURPOSE_BY_FIRST_WORD = {"": "answer", "Classify": "classify", "You": "verify"}


@pytest.fixture
def simulate_live(cli, write_file):
    def run_command(policy, flags="", exit_code=0):
        write_file("policy.yaml", policy)
        return cli(
            f"simulate policy.yaml tasks.jsonl --live --budget 10 --format json {flags}", exit_code
        )

    return run_command


def count_calls(server):
    """Count the requests by model and purpose, which the system prompt identifies."""
    return Counter(
        (request.model, PURPOSE_BY_FIRST_WORD[request.system.split(" ")[0]])
        for request in server.requests
    )


def get_policy_summary(result):
    return json.loads(result.stdout)["policies"][0]


@pytest.mark.parametrize(
    ("policy", "expected_calls"),
    [
        (CLASSIFIER, {("small", "classify"): 20, ("small", "answer"): 15, ("medium", "answer"): 5}),
        (CASCADE, {("small", "answer"): 20, ("medium", "answer"): 4}),
        (VERIFIED_CASCADE, {("small", "answer"): 20, ("medium", "verify"): 20}),
    ],
)
def test_only_required_calls_are_sent_and_offline_replay_matches(
    policy, expected_calls, server, write_tasks, simulate_live, cli
):
    write_tasks(20, lambda _: RECORDED_FIELDS)
    live_report = json.loads(simulate_live(policy).stdout)
    assert count_calls(server) == expected_calls
    assert live_report["policies"][0]["evidence"]["cost"] == "measured"
    assert json.loads(cli(OFFLINE_COMMAND).stdout) == live_report
    assert json.loads(simulate_live(policy).stdout) == live_report
    assert count_calls(server) == expected_calls


def test_cascade_metrics_come_from_its_live_calls(write_tasks, simulate_live, read_outcomes):
    write_tasks(20, lambda _: RECORDED_FIELDS)
    summary = get_policy_summary(simulate_live(CASCADE))
    assert summary["cost_usd"] == pytest.approx(20 * 0.00003 + 4 * 0.0003)
    assert summary["quality"] == 1
    assert len(read_outcomes(model="small", selected=None, weight=1)) == 20
    assert len(read_outcomes(model="medium", selected=True, weight=None)) == 4


def test_baseline_is_called_if_the_log_lacks_it(server, write_tasks, simulate_live):
    write_tasks(10)
    simulate_live(CASCADE, "--baseline large")
    assert count_calls(server)["large", "answer"] == 10


def test_policies_share_their_calls(server, write_tasks, write_file, cli):
    write_tasks(20, lambda _: RECORDED_FIELDS)
    write_file("a.yaml", CASCADE)
    write_file("b.yaml", CLASSIFIER)
    cli("compare a.yaml b.yaml small -w tasks.jsonl --live --budget 10")
    assert count_calls(server) == {
        ("small", "classify"): 20,
        ("small", "answer"): 20,
        ("medium", "answer"): 4 + 5 - 1,
    }


@pytest.mark.parametrize("policy", [CLASSIFIER, CASCADE, VERIFIED_CASCADE])
def test_unsampled_tasks_are_estimated_from_the_sample(
    policy, server, write_tasks, simulate_live, cli
):
    write_tasks(200, lambda _: RECORDED_FIELDS)
    live_report = json.loads(simulate_live(policy, "--sample 30").stdout)
    assert set(count_calls(server).values()) == {30}
    evidence = live_report["policies"][0]["evidence"]
    assert {evidence[metric] for metric in ("cost", "quality", "latency")} == {"estimated"}
    assert json.loads(cli(OFFLINE_COMMAND).stdout) == live_report


def test_model_is_sampled_only_in_the_categories_that_reach_it(server, write_tasks, simulate_live):
    write_tasks(200, lambda index: RECORDED_FIELDS | {"category": "chat" if index % 2 else "code"})
    policy = {"rules": [{"match": {"category": "chat"}, "route": "small"}]}
    summary = get_policy_summary(simulate_live(policy, "--sample 60"))
    assert count_calls(server) == {("small", "answer"): 30}
    assert summary["evidence"]["quality"] == "estimated"


def test_selected_outcome_joins_a_later_random_sample(
    server, write_tasks, simulate_live, cli, read_outcomes
):
    write_tasks(20, lambda _: RECORDED_FIELDS)
    simulate_live(CASCADE)
    cli("record tasks.jsonl --model medium --budget 1")
    simulate_live(CASCADE)
    assert count_calls(server)["medium", "answer"] == 20
    assert len(read_outcomes(model="medium", selected=None, weight=1)) == 20


def test_selected_outcome_does_not_join_an_incomplete_sample(
    write_tasks, simulate_live, cli, read_outcomes
):
    write_tasks(20, lambda _: RECORDED_FIELDS)
    simulate_live(CASCADE)
    cli("record tasks.jsonl --model medium --budget 0.166", 3)
    assert len(read_outcomes(model="medium", selected=True)) == 4
    assert 4 < len(read_outcomes(model="medium")) < 20


def test_verdict_is_superseded_with_its_answer(server, write_models, write_tasks, simulate_live):
    write_tasks(1, lambda _: RECORDED_FIELDS)
    assert get_policy_summary(simulate_live(VERIFIED_CASCADE))["calls"] == 3
    write_models(small={"params": {"temperature": 0}})
    server.queue_replies(Reply("The answer is surely 0."))
    assert get_policy_summary(simulate_live(VERIFIED_CASCADE))["calls"] == 2


def test_verifier_reads_answers_from_the_log_and_other_files(
    server, write_tasks, write_file, simulate_live
):
    inline_outcomes = {"outcomes": [{"model": "small", "response": "from the log"}]}
    write_tasks(2, lambda index: RECORDED_FIELDS | (inline_outcomes if index else {}))
    write_file("old.csv", "id,model,response\nt0,small,from a file\n")
    simulate_live(VERIFIED_CASCADE, "--outcomes old.csv")
    verified_answers = {request.prompt.splitlines()[-1] for request in server.requests}
    assert verified_answers == {"from the log", "from a file"}


def test_sticky_turns_wait_for_the_first_turn(server, write_tasks, simulate_live):
    write_tasks(
        6,
        lambda index: (
            RECORDED_FIELDS | {"conversation": f"c{index // 3}", "timestamp": 1.7e9 + index}
        ),
    )
    simulate_live(CLASSIFIER | {"sticky": True})
    assert count_calls(server) == {
        ("small", "classify"): 2,
        ("small", "answer"): 3,
        ("medium", "answer"): 3,
    }


def test_fallback_is_estimated_and_called_when_required(server, write_tasks, simulate_live):
    write_tasks(3, lambda _: RECORDED_FIELDS)
    server.queue_replies(CONTEXT_OVERFLOW_REPLY)
    result = simulate_live({"model": "small", "fallback": ["medium"]})
    assert count_calls(server) == {("small", "answer"): 3, ("medium", "answer"): 1}
    assert result.stderr.count("will be sent to") == 2


def test_estimate_includes_calls_that_depend_on_responses(server, write_tasks, write_file, cli):
    write_tasks(10, lambda _: RECORDED_FIELDS)
    write_file("policy.yaml", CASCADE)
    stdout = cli("simulate policy.yaml tasks.jsonl --live --budget 1 --dry-run").stdout
    assert "$0.0003, and up to $0.003 more" in stdout
    assert not server.requests


def test_incomplete_run_prints_no_report(write_tasks, simulate_live, read_outcomes):
    write_tasks(20, lambda _: RECORDED_FIELDS)
    result = simulate_live(CASCADE, "--budget 0.02", 3)
    assert not result.stdout
    assert "4 calls not completed" in result.stderr
    assert len(read_outcomes()) == 20


def test_faults_option_is_rejected(server, write_tasks, simulate_live):
    write_tasks(1)
    assert "--faults down:small" in simulate_live(CASCADE, "--faults down:small", 2).stderr
    assert not server.requests


def test_outcomes_option_sets_the_output_file(write_tasks, simulate_live, tmp_path):
    write_tasks(2, lambda _: RECORDED_FIELDS)
    simulate_live({"model": "small"}, "--outcomes runs/new.jsonl")
    assert len((tmp_path / "runs/new.jsonl").read_text().splitlines()) == 2


def test_workload_is_read_from_stdin(server, write_models, cli):
    stdin = "".join(json.dumps({"prompt": f"Double {index}"}) + "\n" for index in range(3))
    cli("simulate small - --live --budget 1", input=stdin)
    assert len(server.requests) == 3


def test_python_api_raises_on_an_incomplete_run_and_resumes(write_tasks):
    write_tasks(5, lambda _: RECORDED_FIELDS)
    with pytest.raises(routecli.StoppedEarlyError) as raised:
        routecli.simulate(CASCADE, "tasks.jsonl", routecli.Live(0.02), models="models.yaml")
    receipt = raised.value.receipt
    assert receipt.spent_usd == pytest.approx(5 * 0.00003)
    assert [diagnostic.code for diagnostic in receipt.diagnostics] == [
        "incomplete_calls",
        "run_stopped_early",
    ]
    result = routecli.compare([CASCADE], "tasks.jsonl", routecli.Live(1), models="models.yaml")
    assert result.receipt.spent_usd == pytest.approx(0.0003)
    assert len(result.ledger()) == 6
