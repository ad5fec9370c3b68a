"""`recommend`: each saving is checked against a hand calculation or against `simulate`."""

import json
import shlex
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import routecli
from routecli.catalog.catalog import ModelCatalog
from tests.conftest import MODELS

START_S = 1_796_904_000
PRICES = MODELS | {
    "large": MODELS["large"]
    | {"cache_write_1h_usd_per_mtok": 40, "tier_multipliers": {"batch": 0.5}},
}


def build_tasks(task_count, prefix="task", **fields):
    """Build tasks that cost $0.028 each on `large`."""
    defaults = {"model": "large", "input_tokens": 1000, "output_tokens": 100}
    return [{"id": f"{prefix}-{index}", **defaults, **fields} for index in range(task_count)]


def build_conversation(team, interval_s):
    """Build 10 uncached turns of 100,000 input tokens, `interval_s` apart."""
    fields = {"conversation": team, "metadata": {"team": team}, "input_tokens": 100_000}
    return [
        task | {"timestamp": START_S + index * interval_s}
        for index, task in enumerate(build_tasks(10, team, **fields))
    ]


def build_sample(tasks, **fields):
    return [
        {"id": task["id"], "input_tokens": 1000, "output_tokens": 100, "weight": 2, **fields}
        for task in tasks[::2]
    ]


def select_kind(report, kind):
    return [item for item in report.recommendations if item.kind == kind]


@pytest.fixture
def recommend(write_file):
    """Return a function that recommends, and asserts that `simulate` gives the same savings."""

    def run_recommend(tasks, **options):
        log_path = write_file("log.jsonl", tasks)
        options["models"] = write_file("models.yaml", {"models": PRICES})
        report = routecli.recommend(log_path, **options)
        for saving in (*report.recommendations, report.combined, report.combined_with_candidates):
            if saving and saving.saving_usd is not None:
                figures = routecli.simulate(saving.policy, log_path, **options).figures
                expected_usd = figures.recorded.cost_usd - figures.policies[0].cost_usd
                assert saving.saving_usd == pytest.approx(expected_usd)
                assert figures.policies[0].failed_tasks == figures.recorded.failed_tasks
        return report

    return run_recommend


def test_cache_lifetime_is_chosen_per_team(recommend):
    tasks = build_conversation("fast", 10) + build_conversation("slow", 600)
    report = recommend(tasks + build_conversation("daily", 86_400))
    routes = {item.where: item.route for item in select_kind(report, "prompt_cache")}
    assert routes == {
        "metadata.team=fast": {"cache_ttl": "5m"},
        "metadata.team=slow": {"cache_ttl": "1h"},
    }
    # Each team paid $20 for input. One write costs $2.50 or $4, and nine reads cost $1.80.
    assert report.combined.saving_usd == pytest.approx((20 - 4.3) + (20 - 5.8), rel=0.01)


def test_unread_cache_writes_are_turned_off(recommend):
    tasks = [task | {"cache_write_tokens": 100_000} for task in build_conversation("a", 86_400)]
    (item,) = select_kind(recommend(tasks), "cache_ttl")
    assert (item.route, item.saving_usd) == ({"cache_ttl": "none"}, pytest.approx(5))


def test_only_scheduled_tasks_move_to_batch(recommend):
    report = recommend(build_tasks(60, "job", trigger="cron") + build_tasks(40, trigger="user"))
    item = report.recommendations[0]
    assert (item.kind, item.where, item.tasks) == ("service_tier", "trigger=cron", 60)
    assert (item.saving_usd, item.evidence) == (pytest.approx(0.84), "measured")


def test_combined_saving_is_less_than_sum_of_overlapping_savings(recommend):
    report = recommend([task | {"trigger": "cron"} for task in build_conversation("a", 10)])
    savings_usd = [item.saving_usd for item in report.recommendations if not item.changes_answers]
    assert len(savings_usd) == 2
    assert max(savings_usd) < report.combined.saving_usd < sum(savings_usd)
    ranks = [(item.changes_answers, -item.saving_usd) for item in report.recommendations]
    assert ranks == sorted(ranks)


def test_unmeasured_model_has_record_command_and_is_not_in_combined_saving(recommend):
    report = recommend(build_tasks(300, prompt="word " * 1000))
    (item,) = report.recommendations
    assert (item.route, item.evidence) == ({"model": "middle"}, "assumed")
    assert shlex.split(item.sample_plan.command)[:5] == [
        *("routecli", "record", "log.jsonl", "--model", "middle")
    ]
    assert item.sample_plan.cost_usd > 200 * 0.007
    assert report.combined is None
    assert report.combined_with_candidates.saving_usd == pytest.approx(300 * 0.021)


def test_measured_models_are_accepted_or_rejected_by_quality(recommend):
    tasks = build_tasks(1000, score=1)
    sample = build_sample(tasks, model="middle", score=1)
    sample += build_sample(tasks, model="small", score=0.5)
    report = recommend(tasks, outcomes=pd.DataFrame(sample))
    (item,) = report.recommendations
    assert (item.route, item.non_inferiority) == ({"model": "middle"}, "pass")
    assert report.combined.saving_usd == pytest.approx(21)
    assert [(item.route, item.quality_delta) for item in report.rejected] == [
        ({"model": "small"}, pytest.approx(-0.5))
    ]


def test_quality_loss_is_not_diluted_by_unchanged_tasks(recommend, write_file):
    tasks = build_tasks(200, score=1)
    sample_path = write_file("sample.jsonl", build_sample(tasks, model="middle", score=0.8))
    other_tasks = build_tasks(5000, "other", model="small", score=1)
    report = recommend(tasks + other_tasks, outcomes=sample_path)
    assert report.recommendations == []
    assert report.rejected[0].quality_delta == pytest.approx(-0.2)


def test_effort_saving_is_unknown_until_sampled(recommend, write_file):
    fields = {"reasoning_effort": "high", "output_tokens": 4000, "prompt": "word " * 1000}
    tasks = build_tasks(200, score=1, **fields)
    (item,) = select_kind(recommend(tasks), "reasoning_effort")
    assert item.saving_usd is None
    assert "large:effort=low" in shlex.split(item.sample_plan.command)

    sample = build_sample(tasks, model="large", reasoning_effort="low", score=1)
    report = recommend(tasks, outcomes=write_file("sample.jsonl", sample))
    (item,) = select_kind(report, "reasoning_effort")
    assert item.saving_usd == pytest.approx(200 * 3900 * 80e-6, rel=0.01)


def test_requests_over_context_window_keep_recorded_model(recommend):
    tasks = build_tasks(10, model="other") + build_tasks(1, "a", model="other", input_tokens=2e5)
    (item,) = recommend(tasks).recommendations
    assert item.route == {"model": "small"}
    assert item.saving_usd == pytest.approx(10 * 0.0014)


def test_deprecated_model_has_date_and_successor(recommend, monkeypatch):
    resolve_model = ModelCatalog.resolve_model

    @cache
    def resolve_deprecated_model(catalog, name, provider=None):
        model = resolve_model(catalog, name, provider)
        return replace(model, deprecation_date="2026-12-01") if name == "large" else model

    monkeypatch.setattr(ModelCatalog, "resolve_model", resolve_deprecated_model)
    (item,) = recommend(build_tasks(5)).recommendations
    assert (item.kind, item.deprecation_date) == ("deprecated_model", "2026-12-01")
    assert item.route == {"model": "middle"}


def test_cheapest_model_has_no_recommendation(recommend):
    assert recommend(build_tasks(5, model="small")).recommendations == []


def test_workload_without_models_is_rejected(recommend):
    with pytest.raises(routecli.InputError, match="--map model="):
        recommend(build_tasks(5, model=None))


def test_output_directory_has_policies_and_escaped_html(cli, write_file):
    write_file("models.yaml", {"models": PRICES})
    write_file("logs/log.jsonl", build_tasks(9, "a", trigger="<b>cron") + build_tasks(1))
    report = json.loads(cli("recommend logs --models models.yaml -o out --format json").stdout)
    assert report["recommendations"][0]["policy_file"] == "out/1-service-tier.yaml"
    figures = routecli.simulate("out/combined.yaml", "logs", models="models.yaml").figures
    assert figures.policies[0].cost_usd == pytest.approx(0.28 - 9 * 0.014)
    page = Path("out/recommend.html").read_text()
    assert "&lt;b&gt;cron" in page
    assert "<b>cron" not in page
    cli("recommend logs --models models.yaml -o logs/out", exit_code=2)


def test_monthly_report_has_top_recommendations(recommend):
    expected = recommend(build_conversation("a", 10)).recommendations
    actual = routecli.report("log.jsonl", models="models.yaml").figures.spending.recommendations
    assert [item.saving_usd for item in actual] == [item.saving_usd for item in expected]
    assert actual[0].kind == "prompt_cache"


def test_replays_in_threads_give_the_same_report(recommend, monkeypatch):
    tasks = build_tasks(1000, score=1)
    sample = build_sample(tasks, model="middle", score=1)
    sample += build_sample(tasks, model="small", score=0.5)
    tasks += build_conversation("fast", 10) + build_conversation("slow", 600)
    expected = recommend(tasks, outcomes=pd.DataFrame(sample))
    assert expected.recommendations
    monkeypatch.setattr("routecli.analysis.savings.replays.THREADED_ROW_COUNTS", range(10**6))
    assert recommend(tasks, outcomes=pd.DataFrame(sample)) == expected
