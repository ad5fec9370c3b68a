"""A sample is used for the whole of its population, and for no other task."""

import numpy as np
import pytest

import routecli
from routecli.api.run_context import load_run_context
from routecli.base.errors import InputError
from routecli.workload.task_features import describe_tasks

OUTSIDE_POPULATION = "tasks_outside_sample_population"


def build_tasks(prefix, count, team=None, **fields):
    call = {"model": "large", "input_tokens": 1000, "output_tokens": 100, "score": 1}
    metadata = {"team": team} if team else {}
    return [
        {"id": f"{prefix}{index}", "metadata": metadata, **call, **fields} for index in range(count)
    ]


def build_outcomes(prefix, count, **fields):
    call = {"model": "small", "input_tokens": 1000, "output_tokens": 500, "score": 1}
    return [{"id": f"{prefix}{index}", **call, **fields} for index in range(count)]


def compute_small_cost_usd(task_count, output_tokens, input_tokens=1000):
    return pytest.approx(task_count * (input_tokens + 4 * output_tokens) / 1e6, rel=0.02)


@pytest.fixture
def simulate(write_file, models):
    """Return a function that replays `policy`, and returns its run and the warnings by code."""

    def run_simulation(tasks, outcomes=None, policy="small", **options):
        if outcomes:
            options["outcomes"] = write_file("outcomes.jsonl", outcomes)
        options.setdefault("models", models)
        report = routecli.simulate(policy, write_file("log.jsonl", tasks), **options).figures
        return report.policies[0], {warning.code: warning.values for warning in report.diagnostics}

    return run_simulation


@pytest.fixture
def describe_outcomes(write_file, models):
    """Return a function that adds the `task_features` of `tasks` to `outcomes`, as record does."""

    def add_task_features(tasks, outcomes):
        options = {"models": models, "outcomes": write_file("sample.jsonl", outcomes)}
        workload = load_run_context([], write_file("original.jsonl", tasks), options).workload
        rows = np.arange(len(tasks))
        features = dict(
            zip(workload.tasks.get_ids(rows), describe_tasks(workload, rows), strict=True)
        )
        return [outcome | {"task_features": features[outcome["id"]]} for outcome in outcomes]

    return add_task_features


TWO_TEAMS = build_tasks("s", 200, "search") + build_tasks("l", 200, "legal")


@pytest.mark.parametrize(
    "fields", [{"weight": 4}, {}, {"weight": 4, "population": "metadata.team=search"}]
)
def test_sample_of_one_team_is_not_used_for_another(simulate, fields):
    run, warnings = simulate(TWO_TEAMS, build_outcomes("s", 50, **fields))
    assert run.quality is None
    # Legal keeps its recorded 100 output tokens, as it would without a sample.
    assert run.cost_usd == compute_small_cost_usd(400, 300)
    assert warnings[OUTSIDE_POPULATION] == {
        "model": "small",
        "populations": ["metadata.team=search"],
        "task_count": 200,
    }


def test_sample_nested_in_log_is_not_used_for_another_team(simulate):
    alternative = {"model": "small", "input_tokens": 1000, "output_tokens": 500, "score": 1}
    tasks = TWO_TEAMS + build_tasks("x", 50, "search", outcomes=[alternative])
    run, warnings = simulate(tasks)
    assert run.quality is None
    assert warnings[OUTSIDE_POPULATION]["task_count"] == 200


def test_filter_to_sampled_team_gives_estimate_and_to_other_team_gives_none(simulate):
    outcomes = build_outcomes("s", 50, weight=4)
    search_run, warnings = simulate(TWO_TEAMS, outcomes, where="metadata.team=search")
    assert search_run.quality == 1
    assert OUTSIDE_POPULATION not in warnings
    legal_run, _ = simulate(TWO_TEAMS, outcomes, where="metadata.team=legal")
    assert legal_run.quality is None


@pytest.mark.parametrize(("weight", "is_covered"), [(20.4, True), (20, False)])
def test_weight_sum_decides_whether_rare_team_is_covered(simulate, weight, is_covered):
    tasks = build_tasks("s", 1000, "search") + build_tasks("r", 20, "rare")
    outcomes = build_outcomes("s", 50, weight=weight)
    run, _ = simulate(tasks, outcomes, where="metadata.team=rare")
    assert run.quality == (1 if is_covered else None)


def test_rare_user_of_sampled_team_stays_covered(simulate):
    tasks = [
        *build_tasks("a", 100, metadata={"team": "search", "user": "a"}),
        *build_tasks("b", 98, metadata={"team": "search", "user": "b"}),
        *build_tasks("c", 2, metadata={"team": "search", "user": "c"}),
        *build_tasks("d", 200, metadata={"team": "legal", "user": "d"}),
    ]
    outcomes = build_outcomes("a", 25, weight=4) + build_outcomes("b", 25, weight=4)
    _, warnings = simulate(tasks, outcomes)
    assert warnings[OUTSIDE_POPULATION]["task_count"] == 200


def test_scores_of_one_team_are_not_used_for_another(simulate):
    outcomes = build_outcomes("s", 50, weight=4) + build_outcomes("l", 50, weight=4, score=None)
    run, _ = simulate(TWO_TEAMS, outcomes)
    assert run.quality is None
    assert run.cost_usd == compute_small_cost_usd(400, 500)


def test_samples_of_two_teams_each_predict_their_own(simulate):
    outcomes = [
        *build_outcomes("s", 100, weight=2, population="metadata.team=search"),
        *build_outcomes(
            "l", 40, weight=5, population="metadata.team=legal", score=0, output_tokens=2000
        ),
    ]
    run, warnings = simulate(TWO_TEAMS, outcomes, where="metadata.team=legal")
    assert run.quality == pytest.approx(0, abs=0.01)
    assert run.cost_usd == compute_small_cost_usd(200, 2000)
    assert OUTSIDE_POPULATION not in warnings


def test_too_small_sample_of_second_team_covers_nothing(simulate):
    outcomes = [
        *build_outcomes("s", 100, weight=2, population="metadata.team=search"),
        *build_outcomes("l", 5, weight=40, population="metadata.team=legal"),
    ]
    _, warnings = simulate(TWO_TEAMS, outcomes)
    assert warnings[OUTSIDE_POPULATION]["task_count"] == 195


def test_invalid_population_is_an_input_error(simulate):
    with pytest.raises(InputError, match="population"):
        simulate(TWO_TEAMS, build_outcomes("s", 50, population="search"))


@pytest.mark.parametrize("options", [{"since": "2026-12-01"}, {"where": "role=writer"}])
def test_sample_outside_filter_stays_in_use(simulate, options):
    tasks = [
        *build_tasks("n", 1000, timestamp="2026-11-15"),
        *build_tasks("d", 10, timestamp="2026-12-15", role="writer"),
    ]
    run, warnings = simulate(tasks, build_outcomes("n", 50, weight=20.2), **options)
    assert run.cost_usd == compute_small_cost_usd(10, 500)
    assert run.evidence.cost == "estimated"
    assert warnings["sample_drift"]["differences"][0]["label_value"] == "writer"


@pytest.mark.parametrize("has_features", [True, False])
@pytest.mark.parametrize("input_tokens", [1000, 4000])
def test_sample_is_used_for_next_month(simulate, describe_outcomes, has_features, input_tokens):
    outcomes = build_outcomes("n", 50, weight=4)
    if has_features:
        november = build_tasks("n", 200, metadata={"team": "search", "release": "1.0"})
        outcomes = describe_outcomes(november, outcomes)
    metadata = {"team": "search", "release": "2.0"}
    december = build_tasks("d", 300, metadata=metadata, input_tokens=input_tokens)
    run, warnings = simulate(december, outcomes)
    assert run.quality == 1
    assert run.cost_usd == compute_small_cost_usd(300, 500, input_tokens)
    assert warnings["sample_from_other_logs"]["undescribed_count"] == (0 if has_features else 50)
    assert ("sample_drift" in warnings) == (input_tokens != 1000)


def test_sample_from_other_logs_is_not_used_for_another_team(simulate, describe_outcomes):
    outcomes = describe_outcomes(build_tasks("n", 200, "search"), build_outcomes("n", 50, weight=4))
    run, warnings = simulate(TWO_TEAMS, outcomes)
    assert run.quality is None
    assert warnings[OUTSIDE_POPULATION]["task_count"] == 200


def test_sample_from_other_logs_distinguishes_teams(simulate, describe_outcomes):
    november = build_tasks("a", 200, "search") + build_tasks("b", 200, "legal")
    outcomes = build_outcomes("a", 50, weight=4) + build_outcomes("b", 50, weight=4, score=0)
    outcomes = describe_outcomes(november, outcomes)
    run, _ = simulate(TWO_TEAMS, outcomes, where="metadata.team=legal")
    assert run.quality == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    "outcomes",
    [
        pytest.param(build_outcomes("x", 50), id="no weights"),
        pytest.param(build_outcomes("x", 5, weight=4), id="too few"),
        pytest.param(build_outcomes("x", 50, weight=4, input_tokens=90_000), id="other size"),
    ],
)
def test_outcomes_of_other_traffic_are_an_input_error(simulate, outcomes):
    with pytest.raises(InputError, match="matches a task"):
        simulate(TWO_TEAMS, outcomes)


def test_invalid_task_features_are_an_input_error(simulate):
    outcomes = build_outcomes("x", 50, weight=4, task_features={"labels": 3})
    with pytest.raises(InputError, match=r"outcomes\.jsonl:1.*task_features"):
        simulate(TWO_TEAMS, outcomes)


def test_non_chat_outcomes_are_not_a_sample(simulate):
    tasks = build_tasks("c", 100) + build_tasks("e", 100, call_type="embedding", score=None)
    run, _ = simulate(tasks, build_outcomes("e", 50, weight=4))
    assert run.quality is None


def test_successful_attempt_is_measured_but_not_a_sample(simulate):
    attempt = {"model": "small", "purpose": "attempt", "input_tokens": 1000, "output_tokens": 500}
    tasks = build_tasks("a", 50, outcomes=[attempt]) + build_tasks("b", 50)
    run, _ = simulate(tasks)
    assert run.cost_usd == compute_small_cost_usd(100, 300)
    assert run.evidence.cost == "assumed"


@pytest.mark.parametrize(("effort", "output_tokens"), [(None, 200), ("low", 200), ("high", 5000)])
def test_model_params_select_effort(simulate, effort, output_tokens):
    outcomes = [
        *build_outcomes("s", 60, reasoning_effort="low", output_tokens=200),
        *build_outcomes("s", 40, reasoning_effort="high", output_tokens=5000),
    ]
    rates = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 4}
    params = {"reasoning_effort": effort} if effort else {}
    models = {"large": rates, "small": rates | {"params": params}}
    run, warnings = simulate(build_tasks("s", 200), outcomes, models=models)
    assert run.cost_usd == compute_small_cost_usd(200, output_tokens)
    assert warnings["outcomes_at_other_effort"]["effort"] == (effort or "low")


def test_each_task_is_estimated_at_its_own_effort(simulate):
    tasks = [
        *build_tasks("l", 100, reasoning_effort="low"),
        *build_tasks("h", 900, reasoning_effort="high"),
    ]
    outcomes = [
        *build_outcomes("l", 50, reasoning_effort="low", output_tokens=200, score=0),
        *build_outcomes("h", 50, reasoning_effort="high", output_tokens=5000),
    ]
    run, _ = simulate(tasks, outcomes)
    assert run.cost_usd == compute_small_cost_usd(1000, 0.1 * 200 + 0.9 * 5000)
    assert run.quality == pytest.approx(0.9)


def test_sample_at_one_effort_does_not_score_recorded_calls_at_another(simulate):
    tasks = build_tasks("s", 200, reasoning_effort="high", score=None)
    outcomes = build_outcomes("s", 50, model="large", reasoning_effort="low", weight=4)
    run, _ = simulate(tasks, outcomes, policy="recorded")
    assert run.quality is None


@pytest.mark.parametrize("logged_tokens", [None, 1000])
def test_sample_with_costs_and_no_tokens_forecasts_cost(simulate, logged_tokens):
    tokens = {"input_tokens": logged_tokens, "output_tokens": logged_tokens}
    tasks = build_tasks("a", 200, cost_usd=0.002, **tokens)
    tasks += build_tasks("b", 200, cost_usd=0.02, **tokens)
    no_tokens = {"input_tokens": None, "output_tokens": None}
    outcomes = [
        *build_outcomes("a", 20, cost_usd=0.0004, **no_tokens),
        *build_outcomes("b", 40, cost_usd=0.004, **no_tokens),
    ]
    run, _ = simulate(tasks, outcomes)
    assert run.cost_usd == pytest.approx(0.2 * 200 * 0.022, rel=0.02)
    assert run.evidence.cost == "estimated"


def test_other_teams_do_not_narrow_interval_of_filtered_team(simulate):
    tasks = build_tasks("s", 1000, "search") + build_tasks("r", 100, "rare")
    outcomes = build_outcomes("s", 200, weight=5) + build_outcomes("r", 3, weight=33.3)
    widths = {}
    for team in ("search", "rare"):
        run, _ = simulate(tasks, outcomes, where=f"metadata.team={team}")
        widths[team] = run.quality_interval[1] - run.quality_interval[0]
    assert widths["rare"] > 4 * widths["search"]


@pytest.mark.parametrize(("rare_count", "expected_quality"), [(20, 1), (150, None)])
def test_category_missed_by_chance_stays_covered(simulate, rare_count, expected_quality):
    tasks = build_tasks("c", 1000, category="common") + build_tasks("r", rare_count, category="x")
    run, _ = simulate(tasks, build_outcomes("c", 50), where="category=x")
    assert run.quality == expected_quality


@pytest.mark.parametrize("has_november_logs", [True, False])
def test_cascade_is_imputed_from_sample_outside_workload(simulate, has_november_logs):
    tasks = build_tasks("d", 2000, timestamp="2026-12-15")
    if has_november_logs:
        tasks += build_tasks("n", 2000, timestamp="2026-11-15")
    outcomes = build_outcomes("n", 100, weight=20, response="42")
    for outcome in outcomes[:30]:
        outcome["response"] = "I am unsure"
    for outcome in outcomes[30:40]:
        outcome["error"] = "503"
    first_step = {"route": "small", "accept": {"regex": "[0-9]"}}
    policy = {"cascade": [first_step, {"route": "large"}]}
    run, _ = simulate(tasks, outcomes, policy, since="2026-12-01")
    assert run.models["large"].calls == pytest.approx(0.4 * 2000, rel=0.1)


def test_graded_calls_of_logged_model_do_not_cover_tasks_of_another(simulate):
    tasks = build_tasks("s", 200, "search", model="small") + build_tasks("l", 200, "search")
    outcomes = build_outcomes("s", 50, weight=8, population="metadata.team=search")
    run, warnings = simulate(tasks, outcomes)
    assert run.quality is None
    assert warnings[OUTSIDE_POPULATION]["populations"] == ["metadata.team=search & model=small"]
    assert "sample_drift" not in warnings
