"""The policy search from end to end, on workloads whose best policy is known."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import routecli
from tests.conftest import MODELS
from tests.optimize import traffic

POLICY_PATH = Path("policy.yaml")


@pytest.fixture
def run_search(write_file, models):
    """Search on some tasks, write `POLICY_PATH`, and return the report."""

    def search_tasks(tasks, **options):
        log_path = write_file("log.jsonl", tasks)
        result = routecli.find_policy(log_path, POLICY_PATH, models=models, workers=1, **options)
        return result.figures

    return search_tasks


@pytest.fixture
def simulate_written_policy(write_file, models):
    """Replay `POLICY_PATH` on some tasks, and return the report."""

    def simulate_tasks(tasks):
        return routecli.simulate(POLICY_PATH, write_file("new.jsonl", tasks), models=models).figures

    return simulate_tasks


@pytest.fixture
def get_usage_error(cli, write_file, models):
    """Run `optimize` on some tasks, expect exit status 2, and return the error message."""

    def run_command(tasks, flags=""):
        write_file("log.jsonl", tasks)
        return cli(f"optimize log.jsonl --models {models} {flags}", 2).stderr

    return run_command


def read_written_policy():
    return yaml.safe_load(POLICY_PATH.read_text())


def assign_new_ids(tasks):
    return [task | {"id": f"new-{task['id']}"} for task in tasks]


def get_diagnostic_values(report):
    return {diagnostic.code: diagnostic.values for diagnostic in report.diagnostics}


def test_rules_are_preferred_to_equivalent_learned_router(run_search):
    report = run_search(traffic.generate_category_tasks(), min_quality="95%")
    assert report.search.kind == "rules"
    assert read_written_policy()["rules"][0] in (
        {"match": {"category": "proof"}, "route": "large"},
        {"match": {"category": ["chat", "lookup"]}, "route": "small"},
    )
    assert report.policies[0].saving == pytest.approx(0.95 * 2 / 3, abs=0.06)


@pytest.mark.parametrize("keyword", ["derive", "证明"])
def test_predictive_keyword_becomes_rule(keyword, run_search):
    rng = random.Random(0)
    tasks = []
    for number in range(300):
        is_hard = number % 3 == 0
        task = traffic.build_task(number, is_hard, rng, keyword if is_hard else "xxxxxx")
        tasks.append(task | {"prompt": task["prompt"].ljust(70, ".")})  # Length gives no signal.
    run_search(tasks, min_quality=0.95, kind="rules")
    assert {"contains": keyword} in [rule["match"] for rule in read_written_policy()["rules"]]


@pytest.mark.parametrize("is_chinese", [False, True])
def test_held_out_results_predict_learned_router_on_new_tasks(
    is_chinese, run_search, simulate_written_policy
):
    report = run_search(traffic.generate_vocabulary_tasks(is_chinese=is_chinese), min_quality=0.95)
    assert report.search.kind == "learned"
    assert report.metrics.apgr > 0.75
    new_tasks = assign_new_ids(
        traffic.generate_vocabulary_tasks(1500, seed=1, is_chinese=is_chinese)
    )
    new_report = simulate_written_policy(new_tasks)
    assert not new_report.diagnostics
    (held_out_run,) = report.policies
    (new_run,) = new_report.policies
    assert new_run.saving == pytest.approx(held_out_run.saving, abs=0.07)
    assert new_run.quality == pytest.approx(held_out_run.quality, abs=0.04)
    assert new_run.saving > 0.5


def test_cascade_is_selected_when_only_response_has_signal(run_search, simulate_written_policy):
    report = run_search(traffic.generate_response_tasks(), min_quality=0.97)
    assert read_written_policy()["cascade"][0]["accept"]["by"] == "learned"
    assert report.policies[0].saving > 0.55
    (new_run,) = simulate_written_policy(
        assign_new_ids(traffic.generate_response_tasks(seed=1))
    ).policies
    assert new_run.quality > 0.93
    assert new_run.saving > 0.5


def test_cascade_uses_recorded_confidence(run_search):
    tasks = traffic.shuffle_outcomes(traffic.generate_category_tasks())
    for task in tasks:
        small_outcome = task["outcomes"][0]
        small_outcome["confidence"] = 0.9 if small_outcome["score"] else 0.3
    assert run_search(tasks, kind="cascade").policies[0].quality_delta >= 0
    first_step = read_written_policy()["cascade"][0]
    assert first_step["accept"] == {"by": "recorded", "min_confidence": 0.6}


def test_shuffled_scores_give_no_gain_over_random_split(run_search):
    quality_gains = []
    apgr_values = []
    for seed in range(3):
        tasks = traffic.shuffle_outcomes(traffic.generate_vocabulary_tasks(900), seed)
        report = run_search(tasks, min_quality=0.9)
        assert report.search.kind == "split"
        (run,) = report.policies
        points = report.search.singles.values()
        split_quality = np.interp(
            run.cost_usd, [point.cost_usd for point in points], [point.quality for point in points]
        )
        quality_gains.append(run.quality - split_quality)
        apgr_values.append(report.metrics.apgr)
    assert abs(np.mean(quality_gains)) < 0.012
    assert np.mean(apgr_values) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("shared_field", ["prompt", "conversation"])
def test_repeated_tasks_do_not_leak_across_folds(shared_field, run_search):
    """Each task has five copies with equal scores. Folds by row would reward memorization."""
    rng = random.Random(0)
    tasks = []
    for number in range(150):
        word = "".join(rng.choices("abcdefgh", k=9))
        task = traffic.build_task(number, rng.random() < 0.5, rng, f"{word} {word[::-1]}")
        prompt = task["prompt"]
        for copy_index in range(5):
            if shared_field == "conversation":
                fields = {"prompt": f"{prompt} turn {copy_index}", "conversation": f"c{number}"}
            else:
                fields = {"prompt": prompt.upper() + " " * copy_index if copy_index % 2 else prompt}
            tasks.append(task | fields | {"id": f"t{number}-{copy_index}"})
    assert run_search(tasks, kind="learned").metrics.apgr < 0.6


def test_common_follow_up_does_not_merge_all_conversations(run_search):
    tasks = traffic.generate_category_tasks(120)
    for number, task in enumerate(tasks):
        task |= {"conversation": f"c{number // 2}", "timestamp": 1.8e9 + number}
        if number % 2:
            task["prompt"] = "continue"
    report = run_search(tasks, kind="rules")
    assert get_diagnostic_values(report)["repeated_prompts_span_folds"] == {"folds": 5}


@pytest.mark.parametrize(
    ("is_hard", "task_count", "min_quality", "expected_model"),
    [(False, 300, 0.95, "small"), (True, 200, None, "large")],
)
def test_single_model_is_selected_when_difficulty_is_uniform(
    is_hard, task_count, min_quality, expected_model, run_search
):
    rng = random.Random(0)
    tasks = [traffic.build_task(number, is_hard, rng) for number in range(task_count)]
    report = run_search(tasks, min_quality=min_quality)
    assert report.search.kind == "model"
    assert f"everything to {expected_model}" in report.verdict[0]
    assert read_written_policy() == {"name": "policy", "baseline": "large", "model": expected_model}


def test_router_trains_on_costs_without_token_counts(run_search):
    costs_usd = {"small": 0.001, "large": 0.02}
    tasks = [task | {"prompt": None} for task in traffic.generate_category_tasks()]
    for task in tasks:
        task["outcomes"] = [
            {"model": call["model"], "score": call["score"], "cost_usd": costs_usd[call["model"]]}
            for call in task["outcomes"]
        ]
    assert run_search(tasks, kind="learned", min_quality=0.9).policies[0].saving > 0.55


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("score", [0, 1])
def test_constant_scores_select_cheapest_model_only_with_evidence(score, run_search):
    tasks = traffic.generate_response_tasks(60)
    for task in tasks:
        for outcome in task["outcomes"]:
            outcome["score"] = score
    run_search(tasks, min_quality=0.9)
    if score:
        assert read_written_policy()["model"] == "small"
    else:  # Without evidence, only the share that could lose every task is moved.
        assert read_written_policy()["split"] == {"small": "10%", "large": "90%"}


def test_max_cost_alone_maximizes_quality(run_search):
    (run,) = run_search(traffic.generate_vocabulary_tasks(), max_cost=5).policies
    assert run.cost_usd <= 5
    assert run.quality > 0.85


def test_latency_limit_is_met_or_no_policy_is_written(cli, write_file, models):
    write_file("log.jsonl", traffic.generate_category_tasks(200))
    command = f"optimize log.jsonl --models {models} --max-p95-ms 1000 -o {POLICY_PATH}"
    assert "--max-p95-ms 1000" in cli(command, 1).stderr
    assert not POLICY_PATH.exists()
    report = json.loads(cli(f"{command} --min-quality 50% --format json").stdout)
    assert report["policies"][0]["latency_ms"]["p95"] == 500


def test_sampling_weights_are_applied(run_search, simulate_written_policy, write_file):
    """The category `proof` is oversampled by a factor of four."""
    tasks = traffic.generate_category_tasks(3000)
    log = []
    sample = []
    for number, task in enumerate(tasks):
        large_outcome = task["outcomes"][1]
        task_fields = {name: task[name] for name in ("id", "prompt", "category")}
        log.append(task_fields | large_outcome | {"score": None})
        weight = 4 if task["category"] == "proof" else 16
        if number % weight == 0:
            sample += [call | {"id": task["id"], "weight": weight} for call in task["outcomes"]]
    report = run_search(log, outcomes=write_file("outcomes.jsonl", sample), min_quality=0.92)
    (run,) = report.policies
    (truth,) = simulate_written_policy(tasks).policies
    assert report.search.scored_tasks == len(sample) / 2
    assert report.search.singles["small"].quality == pytest.approx(0.68, abs=0.06)
    assert run.evidence.quality == "estimated"
    assert run.saving == pytest.approx(truth.saving, abs=0.05)
    assert run.quality_delta_interval[0] <= truth.quality_delta <= run.quality_delta_interval[1]


def test_cost_interval_covers_written_policy(run_search, simulate_written_policy, write_file):
    """On a small sample the folds select different policies, each with a precisely known cost."""
    tasks = traffic.generate_category_tasks(1000)
    log = [task | task["outcomes"][1] | {"score": None, "outcomes": []} for task in tasks]
    sample = [outcome | {"id": task["id"]} for task in tasks[:80] for outcome in task["outcomes"]]
    outcomes_path = write_file("outcomes.jsonl", sample)
    report = run_search(log, outcomes=outcomes_path, min_quality=0.95, kind="rules")
    (run,) = report.policies
    (truth,) = simulate_written_policy(tasks).policies
    assert abs(run.saving - truth.saving) > 0.1
    assert run.saving_interval[0] <= truth.saving <= run.saving_interval[1]
    assert run.cost_interval_usd[0] <= truth.cost_usd <= run.cost_interval_usd[1]
    assert "final policy" in report.verdict[-1]


def test_error_for_unscored_log_suggests_judge_and_omits_logged_model(get_usage_error):
    tasks = [{"prompt": f"{number}?", "model": "large", "response": "!"} for number in range(40)]
    message = get_usage_error(tasks)
    assert "routecli record log.jsonl --model CANDIDATE --models" in message
    assert "--judge" in message


def test_error_suggests_no_command_for_log_without_requests(get_usage_error):
    message = get_usage_error(
        [{"id": number, "model": "large", **traffic.TOKEN_COUNTS} for number in range(40)]
    )
    assert "routecli record" not in message
    assert "--outcomes" in message


def test_calls_selected_by_router_are_not_used_as_sample(get_usage_error):
    tasks = [
        task | task["outcomes"][number % 2] | {"outcomes": []}
        for number, task in enumerate(traffic.generate_category_tasks())
    ]
    assert "recorded on 0" in get_usage_error(tasks)


def test_model_switches_are_charged_for_cache_misses(run_search):
    """Routing each turn looks cheap at cache-hit prices, but every switch rewrites the cache."""
    rng = random.Random(0)
    token_counts = {"input_tokens": 90_000, "output_tokens": 10}
    tasks = []
    for number in range(600):
        conversation, turn = divmod(number, 10)
        is_hard = number % 2 == 0
        task = traffic.build_task(number, is_hard, rng, category="proof" if is_hard else "chat")
        small_outcome, large_outcome = task["outcomes"]
        task |= large_outcome | token_counts
        task["cache_read_tokens" if turn else "cache_write_tokens"] = 90_000
        task["outcomes"] = [small_outcome | token_counts]
        tasks.append(task | {"conversation": f"c{conversation}", "timestamp": 1.8e9 + number * 200})
    report = run_search(tasks, min_quality=0.9)
    assert report.policies[0].saving >= 0
    assert report.search.kind in ("model", "split")


def test_fallback_is_added_when_request_exceeds_context_window(run_search):
    long_task = {"category": "chat", "model": "large", "input_tokens": 150_000, "output_tokens": 9}
    report = run_search(
        [*traffic.generate_category_tasks(300), long_task], min_quality=0.95, kind="rules"
    )
    assert read_written_policy()["fallback"] == ["large"]
    assert report.policies[0].failed_tasks == 0


def test_model_with_few_scores_is_excluded_unless_requested(run_search):
    tasks = traffic.generate_category_tasks(300)
    for task in tasks[:40]:
        task["outcomes"].append(task["outcomes"][0] | {"model": "other"})
    report = run_search(tasks, kind="rules")
    assert report.search.models == ["small", "large"]
    assert get_diagnostic_values(report)["models_excluded_from_search"] == {
        "excluded": ["other"],
        "included": ["large", "small"],
    }
    explicit_report = run_search(tasks, kind="rules", candidates=["other", "small"])
    assert explicit_report.search.scored_tasks == 40
    assert explicit_report.metrics is None


def test_simulate_warns_only_on_training_tasks(run_search, simulate_written_policy):
    tasks = traffic.generate_category_tasks(300)
    run_search(tasks, min_quality=0.95, kind="rules")
    full_overlap = get_diagnostic_values(simulate_written_policy(tasks))["training_overlap"]
    assert full_overlap["overlap_share"] == 1
    half_overlap = get_diagnostic_values(simulate_written_policy(tasks[:150]))["training_overlap"]
    assert half_overlap["overlap_share"] == pytest.approx(0.5, abs=0.2)
    new_tasks = [task | {"prompt": task["prompt"] + " and more"} for task in tasks]
    assert not simulate_written_policy(new_tasks).diagnostics


def test_results_do_not_depend_on_row_order(run_search):
    tasks = traffic.generate_vocabulary_tasks(300)
    forward = run_search(tasks, kind="learned", min_quality=0.9)
    backward = run_search(tasks[::-1], kind="learned", min_quality=0.9)
    assert forward.policies[0].cost_usd == pytest.approx(backward.policies[0].cost_usd, rel=0.02)
    assert forward.metrics.apgr == pytest.approx(backward.metrics.apgr, abs=0.005)


def test_terminal_output_and_chart_show_frontier(cli, write_file, models):
    write_file("log.jsonl", traffic.generate_vocabulary_tasks(300))
    command = f"optimize log.jsonl --models {models} -o out/policy.yaml --chart frontier.svg"
    output = cli(command).stdout
    for expected in ("held-out", "random mix", "prompt length", "oracle", "CPT80", "@"):
        assert expected in output
    assert "oracle" in Path("frontier.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "expected_substrings"),
    [
        ("--min-quality 99", ["--min-quality 99", "99%"]),
        ("--max-cost lots", ["max-cost", "lots"]),
        ("--max-cost 0", ["--max-cost 0"]),
        ("--max-p95-ms 0", ["--max-p95-ms 0"]),
        ("--kind cascade", ["--kind cascade", "`response`"]),
        ("-o log.jsonl", ["-o log.jsonl", ".yaml"]),
        ("-o models.yaml", ["models.yaml"]),
        ("--model middle", ["middle on 0"]),
        ("--chart frontier.pdf", ["--chart frontier.pdf", ".svg or .png"]),
    ],
)
def test_usage_error_names_flag_and_value(flags, expected_substrings, get_usage_error):
    message = get_usage_error(traffic.generate_category_tasks(60), flags)
    for expected in expected_substrings:
        assert expected in message


def test_unknown_keyword_raises_type_error_before_reading_workload():
    with pytest.raises(TypeError, match=r"find_policy\(\).*'min_qualty'"):
        routecli.find_policy("missing.jsonl", min_qualty=0.9)


def test_too_few_distinct_prompts_is_error(get_usage_error):
    tasks = [task | {"prompt": task["category"]} for task in traffic.generate_category_tasks(200)]
    assert "3 groups" in get_usage_error(tasks)


def test_replaying_learned_route_does_not_import_scipy_or_sklearn(run_search):
    run_search(traffic.generate_vocabulary_tasks(300), kind="learned", min_quality=0.9)
    script = (
        f"import sys, routecli; routecli.simulate('{POLICY_PATH}', 'log.jsonl', models={MODELS!r});"
        "assert not {'sklearn', 'scipy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_gsm8k_cascade_has_lower_cpt50_than_prompt_length(shared):
    directory = shared / "workloads"
    report = routecli.find_policy(
        directory / "gsm8k.jsonl.gz", kind="cascade", models=directory / "models.yaml"
    ).figures
    assert report.metrics.cpt50 < 0.25
    assert report.search.rankings["prompt length"].cpt50 == pytest.approx(0.37, abs=0.01)
    assert report.search.rankings["oracle"].cpt50 == pytest.approx(0.11, abs=0.005)
