"""`--task-by`: whole agent runs as tasks. All logs here are synthetic, except tau2."""

import gzip
import json
import random

import pytest
from pytest import approx

import routecli
from routecli.base.errors import InputError

# The cost of one call from `build_run`.
SMALL_USD = 0.0014
MIDDLE_USD = 0.007
LARGE_USD = 0.028
START_S = 1_796_000_000
CHECK_CASCADE = {"cascade": [{"route": "small", "accept": {"by": "check"}}, "large"]}


def build_run(task, model, turn_count, score=1, trial=0, check=None, **fields):
    """Build the calls of one run. The last has `score`, and `check`, which defaults to it."""
    calls = [
        {
            "conversation": f"{task}/{model}/{trial}",
            "model": model,
            "input_tokens": 1000,
            "output_tokens": 100,
            "metadata": {"task": task, "trial": trial, "turns": turn_count},
            **fields,
        }
        for _ in range(turn_count)
    ]
    calls[-1] |= {"score": score, "check_passed": bool(score if check is None else check)}
    return calls


def build_two_task_log():
    return [
        *build_run("a", "small", 3),
        *build_run("b", "small", 4, score=0),
        *build_run("a", "large", 1),
        *build_run("b", "large", 2),
    ]


def get_warning_values(result):
    return {diagnostic.code: diagnostic.values for diagnostic in result.diagnostics}


@pytest.fixture
def simulate(write_file, models):
    """Return a function that replays a policy on a list of calls, by default as whole runs."""

    def simulate_calls(policy, calls, **options):
        options = {"task_by": "metadata.task", "models": models, **options}
        return routecli.simulate(policy, write_file("calls.jsonl", calls), **options)

    return simulate_calls


def test_run_totals_are_sums_of_calls(simulate):
    result = simulate("small", build_two_task_log())
    run = result.figures.policies[0]
    assert (run.tasks, run.calls, run.input_tokens, run.quality) == (2, 7, 7000, 0.5)
    assert run.cost_usd == run.cost_per_success_usd == approx(7 * SMALL_USD)
    assert run.cost_usd_by_token_type["output"] == approx(7 * 0.0004)
    assert run.evidence.cost == "measured"
    assert result.figures.recorded.cost_usd == approx(3 * LARGE_USD)
    left_out_usd = get_warning_values(result)["alternative_runs_not_billed"]["cost_usd"]
    assert left_out_usd == approx(7 * SMALL_USD)


def test_run_belongs_to_its_most_expensive_model(simulate):
    helper_calls = build_run("a", "small", 5, score=0, conversation="c", timestamp=START_S)
    main_calls = build_run("a", "large", 1, conversation="c", timestamp=START_S + 1)
    recorded = simulate("large", main_calls + helper_calls).figures.recorded
    assert list(recorded.models) == ["large"]
    assert (recorded.calls, recorded.quality) == (6, 1)
    assert recorded.cost_usd == approx(5 * SMALL_USD + LARGE_USD)


def test_cached_tokens_are_billed_and_a_run_is_not_one_request(simulate):
    calls = build_run("a", "small", 3, input_tokens=90_000, cache_read_tokens=80_000)
    run = simulate("small", calls).figures.policies[0]
    assert run.failed_tasks == 0  # The sum of the inputs exceeds the context window.
    assert run.cost_usd == approx(3 * (0.01 + 0.008 + 0.0004))
    assert run.cost_usd_by_token_type["cache_read"] == approx(3 * 0.008)


def test_calls_without_a_conversation_are_grouped_by_model(simulate):
    calls = [call | {"conversation": None} for call in build_two_task_log()]
    assert simulate("small", calls).figures.policies[0].cost_usd == approx(7 * SMALL_USD)


@pytest.mark.parametrize("has_timestamps", [False, True])
def test_turn_numbers_as_ids_do_not_merge_runs(simulate, has_timestamps):
    calls = []
    for task, model, turn_count in [("a", "small", 3), ("b", "small", 4), ("a", "large", 2)]:
        for turn, call in enumerate(build_run(task, model, turn_count)):
            timestamp = START_S + len(calls) if has_timestamps else None
            calls.append(call | {"id": f"turn-{turn}", "timestamp": timestamp})
    run = simulate("small", calls).figures.policies[0]
    assert (run.calls, run.cost_usd) == (7, approx(7 * SMALL_USD))


def test_run_that_ends_in_an_error_scores_zero(simulate):
    failed_run = build_run("b", "small", 2, timestamp=START_S)
    failed_run[-1] |= {"score": None, "check_passed": None, "error": 400, "timestamp": START_S + 1}
    calls = build_run("a", "small", 1) + failed_run
    calls += build_run("a", "large", 1) + build_run("b", "large", 1)
    assert simulate("small", calls).figures.policies[0].quality == 0.5
    run = simulate(CHECK_CASCADE, calls).figures.policies[0]
    assert (run.quality, run.cost_usd) == (1, approx(2 * SMALL_USD + LARGE_USD))


def test_value_is_inherited_within_a_conversation_and_other_calls_are_reported(simulate):
    calls = build_run("a", "small", 3)
    calls[0]["metadata"] = {}
    calls.append({"model": "large", "input_tokens": 1000, "output_tokens": 100})
    result = simulate("small", calls)
    assert result.figures.policies[0].calls == 3
    assert get_warning_values(result)["calls_outside_runs"]["cost_usd"] == approx(LARGE_USD)


def test_filters_keep_whole_runs(simulate):
    calls = build_run("a", "small", 3) + build_run("a", "small", 9, trial=1)
    for index, call in enumerate(calls):
        call["timestamp"] = f"2026-12-{index + 1:02}T00:00:00Z"
    assert simulate("small", calls, until="2026-12-01").figures.policies[0].calls == 3
    assert simulate("small", calls, where="metadata.trial=1").figures.policies[0].calls == 9


def test_check_cascade_is_measured(simulate):
    run = simulate(CHECK_CASCADE, build_two_task_log()).figures.policies[0]
    assert (run.calls, run.quality, run.evidence.cost) == (9, 1, "measured")
    assert run.cost_usd == approx(7 * SMALL_USD + 2 * LARGE_USD)
    assert run.rejected_usd == approx(4 * SMALL_USD)


def test_check_cascade_reads_the_check_and_not_the_score(simulate):
    calls = build_run("a", "small", 1, score=0, check=True) + build_run("a", "large", 1)
    run = simulate(CHECK_CASCADE, calls).figures.policies[0]
    assert (run.quality, run.cost_usd) == (0, approx(SMALL_USD))


def test_check_cascade_requires_checks(simulate):
    calls = [call | {"check_passed": None} for call in build_two_task_log()]
    with pytest.raises(InputError, match="check_passed"):
        simulate(CHECK_CASCADE, calls)


def test_replicates_give_the_expectation_of_a_cascade(simulate):
    calls = [
        *build_run("a", "small", 1, trial=0),
        *build_run("a", "small", 2, trial=1, score=0, check=True),
        *build_run("a", "small", 4, trial=2, score=0),
        *build_run("a", "small", 5, trial=3, score=0),
        *build_run("a", "middle", 1, trial=0),
        *build_run("a", "middle", 3, trial=1, score=0),
        *build_run("a", "large", 4, score=0.8),
    ]
    small = simulate("small", calls).figures.policies[0]
    assert (small.cost_usd, small.quality) == (approx(3 * SMALL_USD), 0.25)

    steps = [{"route": model, "accept": {"by": "check"}} for model in ("small", "middle")]
    run = simulate({"cascade": [*steps, "large"]}, calls).figures.policies[0]
    assert run.cost_usd == approx(3 * SMALL_USD + 0.5 * 2 * MIDDLE_USD + 0.25 * 4 * LARGE_USD)
    assert run.quality == approx(0.25 + 0.5 * 0.5 + 0.25 * 0.8)
    assert run.quality_delta_vs_recorded == approx(run.quality - 0.8)
    assert run.calls == 5
    assert run.break_even[0].rate == 0.5
    assert sum(run.cost_usd_by_token_type.values()) == approx(run.cost_usd)


def test_results_do_not_depend_on_row_order(simulate):
    calls = build_two_task_log() + build_run("b", "small", 2, trial=1)
    expected = simulate(CHECK_CASCADE, calls).summary
    random.Random(0).shuffle(calls)
    assert simulate(CHECK_CASCADE, calls).summary.round(12).equals(expected.round(12))


def build_paired_log(task_count, seed=0):
    """Return the calls of `large` and of `small` by task. `small` takes about twice the turns."""
    generator = random.Random(seed)
    large_runs, small_runs = [], []
    for index in range(task_count):
        turn_count = generator.randint(1, 6)
        large_runs.append(build_run(f"t{index}", "large", turn_count))
        small_turn_count = generator.randint(turn_count, 3 * turn_count)
        score = int(generator.random() < 0.7)
        small_runs.append(build_run(f"t{index}", "small", small_turn_count, score))
    return large_runs, small_runs


def flatten_runs(runs):
    return [call for run in runs for call in run]


@pytest.mark.parametrize("policy", ["small", CHECK_CASCADE])
def test_sample_of_paired_runs_forecasts_the_rest(simulate, write_file, policy):
    large_runs, small_runs = build_paired_log(300)
    expected = simulate(policy, flatten_runs(large_runs + small_runs)).figures.policies[0]
    sample = write_file("sample.jsonl", flatten_runs(small_runs[:80]))
    run = simulate(policy, flatten_runs(large_runs), outcomes=sample).figures.policies[0]
    assert (run.evidence.cost, run.evidence.quality) == ("estimated", "estimated")
    assert run.cost_interval_usd[0] < expected.cost_usd < run.cost_interval_usd[1]
    assert run.cost_interval_usd[1] < 2.5 * run.cost_interval_usd[0]
    assert run.calls == approx(expected.calls, rel=0.15)


def test_reruns_of_failures_are_not_a_sample(simulate):
    large_runs, small_runs = build_paired_log(200)
    reruns = [
        large for large, small in zip(large_runs, small_runs, strict=True) if not small[-1]["score"]
    ]
    calls = flatten_runs(small_runs + reruns)
    assert simulate("large", calls).figures.policies[0].quality is None
    cascade = simulate(CHECK_CASCADE, calls).figures.policies[0]
    assert (cascade.quality, cascade.evidence.cost) == (1, "measured")


@pytest.mark.parametrize("task_by", ["metadata.task", None])
def test_repriced_turns_report_the_token_break_even(simulate, task_by):
    calls = build_run("a", "large", 3) + build_run("b", "large", 5)
    result = simulate("middle", calls, task_by=task_by)
    run = result.figures.policies[0]
    assert (run.cost_usd, run.evidence.cost) == (approx(8 * MIDDLE_USD), "assumed")
    values = get_warning_values(result)["token_break_even"]
    assert values["extra_token_share"] == approx(3)  # `middle` costs a quarter of `large`.
    assert values["extra_tokens_per_conversation"] == approx(3 * 4 * 1100)


@pytest.mark.parametrize(
    ("policy", "expected_name"),
    [
        ({"rules": [{"match": {"input_tokens": {"lt": 9}}, "route": "small"}]}, "input_tokens"),
        ({"rules": [{"match": {"not": {"metadata.turns": 3}}, "route": "small"}]}, "turns"),
        ({"model": "large", "cache_ttl": "5m"}, "cache_ttl"),
    ],
)
def test_policy_cannot_read_or_reprice_the_calls_of_a_run(simulate, policy, expected_name):
    with pytest.raises(InputError, match=expected_name):
        simulate(policy, build_two_task_log())


def test_rule_can_match_the_task(simulate):
    policy = {"rules": [{"match": {"metadata.task": "a"}, "route": "small"}]}
    run = simulate(policy, build_two_task_log()).figures.policies[0]
    assert run.cost_usd == approx(3 * SMALL_USD + 2 * LARGE_USD)


@pytest.mark.parametrize("field", ["task", "metadata.missing"])
def test_unknown_field_is_rejected(simulate, field):
    with pytest.raises(InputError, match=f"--task-by {field}"):
        simulate("small", build_two_task_log(), task_by=field)


@pytest.mark.parametrize("shares_ids", [False, True])
@pytest.mark.parametrize("conversation_format", ["{task}/{model}", "{task}", ""])
def test_ungrouped_runs_give_no_estimate(simulate, shares_ids, conversation_format):
    generator = random.Random(0)
    calls = []
    for task in map(str, range(40)):
        for model in ("small", "large"):
            conversation = conversation_format.format(task=task, model=model) or None
            run = build_run(task, model, generator.randint(3, 8), conversation=conversation)
            for turn, call in enumerate(run):
                call_id = f"{task}/{turn}" if shares_ids else f"{task}/{model}/{turn}"
                calls.append(call | {"id": call_id})
    result = simulate("small", calls, task_by=None)
    assert "estimated" not in result.figures.policies[0].evidence.shares["cost"]
    field = get_warning_values(result)["ungrouped_agent_runs"]["field"]
    assert field == ("conversation" if conversation_format == "{task}" else "metadata.task")
    small_call_count = sum(call["model"] == "small" for call in calls)
    assert simulate("small", calls, task_by=field).figures.policies[0].calls == small_call_count


def test_unscored_runs_are_detected_by_the_name_of_their_field(simulate):
    calls = [call | {"score": None, "check_passed": None} for call in build_two_task_log()]
    result = simulate("small", calls, task_by=None)
    assert get_warning_values(result)["ungrouped_agent_runs"] == {"field": "metadata.task"}


def test_models_that_share_a_conversation_are_reported(simulate):
    calls = [call | {"conversation": call["metadata"]["task"]} for call in build_two_task_log()]
    result = simulate("small", calls)
    assert get_warning_values(result)["runs_with_several_scored_models"] == {"count": 2}


def test_score_column_can_also_be_the_check(simulate):
    calls = [call | {"check_passed": None} for call in build_two_task_log()]
    result = simulate(CHECK_CASCADE, calls, column_map={"check_passed": "score"})
    assert result.figures.policies[0].quality == 1


def test_sample_of_single_requests_is_not_mistaken_for_runs(simulate):
    call = {"input_tokens": 1000, "output_tokens": 100, "metadata": {"team": "a"}}
    calls = [
        call | {"id": index, "conversation": f"c{index // 5}", "model": "large"}
        for index in range(200)
    ]
    calls += [logged | {"model": "small"} for logged in calls[::2]]
    result = simulate("small", calls, task_by=None)
    assert result.figures.policies[0].evidence.cost == "estimated"
    assert "ungrouped_agent_runs" not in get_warning_values(result)


def test_optimize_finds_the_check_cascade(cli, write_file, models):
    large_runs, small_runs = build_paired_log(400)
    write_file("calls.jsonl", flatten_runs(large_runs + small_runs))
    options = f"calls.jsonl --task-by metadata.task --models {models} --format json"
    report = json.loads(cli(f"optimize {options} --min-quality 95% -o found.yaml").stdout)
    assert report["search"]["kind"] == "cascade"
    expected_usd = sum(
        len(small) * SMALL_USD + (0 if small[-1]["score"] else len(large) * LARGE_USD)
        for large, small in zip(large_runs, small_runs, strict=True)
    )
    run = json.loads(cli(f"simulate found.yaml {options}").stdout)["policies"][0]
    assert (run["cost_usd"], run["quality"]) == (approx(expected_usd), 1)


def test_tau2_costs_are_the_sums_of_each_models_rows(shared):
    path = shared / "workloads" / "tau2-airline.jsonl.gz"
    with gzip.open(path) as file:
        calls = [call for call in map(json.loads, file) if call["model"] == "tau-gpt-5.4"]
    models = shared / "workloads" / "models.yaml"
    result = routecli.simulate("tau-gpt-5.4", path, task_by="metadata.task", models=models)
    run = result.figures.policies[0]
    assert run.calls == len(calls)
    assert run.input_tokens == sum(call["input_tokens"] for call in calls)
    assert run.quality == approx(sum(call.get("score", 0) for call in calls) / 44)
