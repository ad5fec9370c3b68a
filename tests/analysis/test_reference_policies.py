import pytest

import routecli
from tests.analysis.builders import build_call


def build_policy(name, large_category):
    """Build a policy that routes `large_category` to large, and all other tasks to small."""
    rules = [
        {"match": {"category": large_category}, "route": "large"},
        {"match": {}, "route": "small"},
    ]
    return {"name": name, "rules": rules}


@pytest.fixture
def report(write_file, models):
    """Compare three policies on tasks of which small answers only the easy 75% correctly."""
    tasks = [
        {
            "category": category,
            "outcomes": [
                build_call("large", score=1),
                build_call("small", score=int(category == "easy")),
            ],
        }
        for category in ["easy"] * 75 + ["hard"] * 25
    ]
    policies = [build_policy("inverted", "easy"), build_policy("optimal", "hard"), "small"]
    return routecli.compare(policies, write_file("log.jsonl", tasks), models=models).figures


def test_dominated_policies_are_marked_in_input_order(report):
    assert [(run.name, run.dominated_by) for run in report.policies] == [
        ("inverted", "small"),
        ("optimal", None),
        ("small", None),
    ]


def test_verdict_names_closest_policy_if_none_is_recommended(report):
    assert report.recommended_policy is None  # 100 tasks cannot show a 2-point margin.
    assert report.verdict[1].startswith("optimal ")


def test_references_match_manual_calculation(report):
    optimal_usd = 75 * 0.0014 + 25 * 0.028
    references = [
        (reference.kind, reference.cost_usd, reference.quality) for reference in report.references
    ]
    assert references == [
        ("single", pytest.approx(0.14), 0.75),
        ("single", pytest.approx(2.8), 1),
        ("random_mix", pytest.approx(optimal_usd), pytest.approx(0.75 + 0.25 * 0.25)),
        ("oracle", pytest.approx(optimal_usd), 1),
    ]


def test_unscored_workload_has_no_references_or_dominated_policies(write_file, models):
    log_path = write_file("log.jsonl", [build_call("large")] * 40)
    report = routecli.compare(["small", "middle"], log_path, models=models).figures
    assert report.references == []
    assert [run.dominated_by for run in report.policies] == [None, None]
