import pytest

from tests.analysis.builders import build_task, get_diagnostic_values


def test_logged_cost_mismatch_produces_warning(simulate_policy):
    tasks = [build_task(1, cost_usd=0.014), build_task(2, "other", cost_usd=0.0028)]
    report = simulate_policy("large", tasks)
    assert report.recorded.cost_usd == pytest.approx(0.0308)
    assert report.reconciliation["large"].logged_usd == 0.014
    assert get_diagnostic_values(report, "logged_cost_mismatch") == {
        "models": ["large"],
        "logged_usd": pytest.approx(0.0168),
        "priced_usd": pytest.approx(0.0308),
    }
