"""`optimize` on logs whose tasks name their model: the control, and the sampled population."""

import random
from pathlib import Path

import pytest
import yaml

import routecli
from routecli.base.errors import InputError
from tests.optimize.traffic import TOKEN_COUNTS

POLICY_PATH = Path("policy.yaml")
COSTS_USD = {"large": 0.028, "middle": 0.007, "small": 0.0014}


def generate_mixed_log(task_count=1200):
    """Generate an unscored log of two teams, in which `large` and `middle` serve every category."""
    rng = random.Random(0)
    return [
        {
            "id": f"t{number}",
            "category": rng.choice(["proof", "chat"]),
            "metadata": {"team": rng.choice(["search", "legal"])},
            "model": rng.choice(["large", "middle"]),
            **TOKEN_COUNTS,
        }
        for number in range(task_count)
    ]


def build_sample(tasks, **fields):
    """Score the logged answer of each of `tasks`, and `small`, which fails only on `proof`."""
    sample = []
    for task in tasks:
        call = {"id": task["id"], "weight": 3, **TOKEN_COUNTS, **fields}
        sample.append(call | {"model": task["model"], "score": 1})
        sample.append(call | {"model": "small", "score": int(task["category"] == "chat")})
    return sample


def select_team(tasks, team):
    return [task for task in tasks if task["metadata"]["team"] == team]


def compute_cost_usd(tasks, is_moved):
    """Return the cost of `tasks` if those that satisfy `is_moved` go to `small`."""
    return sum(COSTS_USD["small" if is_moved(task) else task["model"]] for task in tasks)


@pytest.fixture
def search_and_simulate(write_file, models):
    """Search a log with a sample. Return the report, and the run of the written policy."""

    def run_commands(log, sample, where=(), **search_options):
        log_path = write_file("log.jsonl", log)
        options = {"models": models, "outcomes": write_file("outcomes.jsonl", sample)}
        search_options.setdefault("min_quality", 0.95)
        result = routecli.find_policy(
            log_path, POLICY_PATH, where=where, **search_options, **options
        )
        return result.figures, routecli.simulate(POLICY_PATH, log_path, **options).figures.policies[
            0
        ]

    return run_commands


@pytest.mark.parametrize("kind", ["rules", "learned"])
def test_mixed_log_needs_no_flagship_sample(kind, search_and_simulate):
    log = generate_mixed_log()
    report, written_run = search_and_simulate(log, build_sample(log[::3]), kind=kind)
    assert report.control == "recorded"
    assert report.baseline.name == "large"
    assert report.search.models == ["small", "recorded"]
    assert "models_excluded_from_search" not in {warning.code for warning in report.diagnostics}
    expected_usd = compute_cost_usd(log, lambda task: task["category"] == "chat")
    assert written_run.cost_usd == pytest.approx(expected_usd)
    (run,) = report.policies
    assert run.cost_usd == pytest.approx(expected_usd)
    assert run.quality_delta_vs_recorded == 0
    assert run.non_inferiority == "pass"
    assert report.search.quality_kept == 1


def test_baseline_flag_replaces_recorded_as_control(search_and_simulate):
    log = generate_mixed_log()
    with pytest.raises(InputError, match="large on 0"):
        search_and_simulate(log, build_sample(log[::3]), baseline="large")


def test_only_logged_model_is_control_under_its_own_name(search_and_simulate):
    log = [task | {"model": "middle"} for task in generate_mixed_log()]
    sample = build_sample(log[::3])
    sample += [call | {"model": "large"} for call in sample[::2]]
    report, _ = search_and_simulate(log, sample, kind="rules")
    assert (report.search.control_model, report.baseline.name) == ("middle", "large")
    routes = {rule["route"] for rule in yaml.safe_load(POLICY_PATH.read_text())["rules"]}
    assert routes == {"small", "middle"}


@pytest.mark.parametrize(
    ("sample_fields", "where"),
    [({"population": "metadata.team=search"}, ()), ({}, ()), ({}, "metadata.team=search")],
    ids=["stated", "inferred", "where"],
)
def test_tasks_outside_population_stay_on_recorded(sample_fields, where, search_and_simulate):
    log = generate_mixed_log()
    team_tasks = select_team(log, "search")
    sample = build_sample(team_tasks[::2], **sample_fields)
    report, written_run = search_and_simulate(log, sample, where, kind="rules")
    assert report.search.population == {"metadata.team": "search"}
    assert report.search.population_tasks == len(team_tasks)
    expected_usd = compute_cost_usd(
        log, lambda task: task in team_tasks and task["category"] == "chat"
    )
    assert written_run.cost_usd == pytest.approx(expected_usd)


def test_max_cost_includes_tasks_outside_population(search_and_simulate):
    log = generate_mixed_log()
    sample = build_sample(select_team(log, "search")[::2], population="metadata.team=search")
    max_cost_usd = 0.65 * compute_cost_usd(log, lambda task: False)
    _, written_run = search_and_simulate(log, sample, min_quality=None, max_cost=max_cost_usd)
    assert 0.8 * max_cost_usd < written_run.cost_usd <= max_cost_usd


@pytest.mark.parametrize("embedding_model", ["other", "text-embedding-3-small"])
def test_embeddings_stay_on_recorded(search_and_simulate, embedding_model):
    log = generate_mixed_log()
    embedding = {"category": "chat", "model": embedding_model, "call_type": "embedding"}
    embedding |= TOKEN_COUNTS
    embeddings = [embedding | {"id": f"e{number}"} for number in range(500)]
    report, written_run = search_and_simulate(log + embeddings, build_sample(log[::3]))
    assert report.search.population_tasks == len(log)
    assert written_run.models[embedding_model].calls == 500
    embedding_usd = report.recorded.models[embedding_model].cost_usd
    expected_usd = compute_cost_usd(log, lambda task: task["category"] == "chat") + embedding_usd
    assert written_run.cost_usd == pytest.approx(expected_usd)
    finalist = next(finalist for finalist in report.search.finalists if finalist.kind == "rules")
    assert finalist.cost_usd == pytest.approx(expected_usd, rel=0.1)


@pytest.mark.parametrize("kind", ["learned", "cascade"])
def test_search_runs_on_subset_of_sampled_tasks(kind, search_and_simulate):
    log = [task | {"prompt": f"{task['category']} {task['id']}"} for task in generate_mixed_log()]
    sample = [
        call | {"response": "It is." if call["score"] else "Maybe."}
        for call in build_sample(log[::2])
    ]
    report, _ = search_and_simulate(log, sample, "metadata.team=legal", kind=kind)
    assert report.search.kind == kind
    assert report.search.scored_tasks == len(select_team(log[::2], "legal"))
    assert report.policies[0].quality_delta_vs_recorded == pytest.approx(0, abs=0.02)
