"""Tests of the sentences that describe one policy."""

import pytest

import routecli
from routecli.render.views.comparison_summary import describe_policy
from tests.render.helpers import build_task


@pytest.mark.parametrize(
    ("lower_bound", "is_saving_expected", "expected_limit"),
    [(0.003, True, "0.3%"), (-0.001, False, "-2%")],
)
def test_cost_sentence_agrees_with_one_sided_test(
    write_file, models, lower_bound, is_saving_expected, expected_limit
):
    log_path = write_file("log.jsonl", [build_task("large", "2026-12-01")])
    report = routecli.simulate("middle", log_path, models="models.yaml").figures
    run = report.policies[0]
    run.cost_interval_usd = (0.9 * run.cost_usd, 1.1 * run.cost_usd)
    run.saving_vs_recorded_interval = (-0.02, 0.99)
    run.saving_vs_recorded_bounds = (lower_bound, 0.98)

    sentence = describe_policy(run, report, "It")[0]
    assert sentence.startswith("It saves") == is_saving_expected
    assert expected_limit in sentence
