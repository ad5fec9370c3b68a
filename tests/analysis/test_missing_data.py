import pytest

from tests.analysis.builders import build_dated_tasks, build_task, get_diagnostic_values


@pytest.mark.parametrize(("unscored_count", "is_quality_known"), [(5, True), (6, False)])
def test_quality_is_none_above_five_percent_unscored(
    simulate_policy, unscored_count, is_quality_known
):
    scored_count = 100 - unscored_count
    tasks = [build_task(number, score=1, category="common") for number in range(scored_count)]
    tasks += [build_task(100 + number, category="rare") for number in range(unscored_count)]
    report = simulate_policy("large", tasks)
    (run,) = report.policies
    assert run.evidence.quality == "unknown"
    assert (run.quality is not None) == is_quality_known
    if is_quality_known:
        assert run.quality_interval[0] < 0.95

    values = get_diagnostic_values(report, "unknown_metrics")
    assert (values["metrics"], values["categories"]) == (["quality"], ["rare"])
    assert (values["task_count"], values["total_task_count"]) == (unscored_count, 100)


def test_carried_over_tokens_produce_warning(simulate_policy):
    report = simulate_policy("small", [build_task(1), build_task(2)])
    values = get_diagnostic_values(report, "carried_over_tokens")
    assert (values["models"], values["task_count"]) == (["small"], 2)


def test_few_unknown_recorded_costs_are_imputed_with_warning(report_spend):
    tasks = build_dated_tasks(12, 99) + build_dated_tasks(12, 1, output_tokens=None, id="unpriced")
    report = report_spend(tasks)
    assert report.recorded.cost_usd == pytest.approx(2.8)
    assert "about $2.80" in report.verdict[0]
    assert get_diagnostic_values(report, "unknown_recorded_cost") == {
        "task_count": 1,
        "example_ids": ["unpriced"],
        "known_cost_usd": pytest.approx(99 * 0.028),
    }


def test_many_unknown_recorded_costs_make_total_unknown(report_spend):
    tasks = build_dated_tasks(11, 1) + build_dated_tasks(12, 1)
    tasks += build_dated_tasks(12, 1, output_tokens=None)
    report = report_spend(tasks, "2026-12")
    assert (report.recorded.cost_usd, report.change) == (None, None)
