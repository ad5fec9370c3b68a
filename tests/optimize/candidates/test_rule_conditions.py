"""The search evaluates a condition in the same way as the replay of the rule that it writes."""

import pytest

from routecli.api.run_context import load_run_context
from routecli.optimize.candidates.rule_conditions import RuleCondition
from routecli.optimize.dataset_builder import build_search_dataset, get_search_requirements
from tests.builders import replay_to_ledger
from tests.conftest import MODELS
from tests.optimize import traffic


@pytest.mark.parametrize(
    "condition",
    [
        RuleCondition("category", "is", ("PROOF", "chat")),
        RuleCondition("role", "is", ("reviewer",)),  # Never matches in the synthesis phase.
        RuleCondition("priority", "is", ("2",)),  # Also matches the label "2.0".
        RuleCondition("prompt_chars", "gt", (37,)),
        RuleCondition("prompt_chars", "lte", (37,)),
        RuleCondition("contains", "contains", ("apple",)),
    ],
    ids=lambda condition: f"{condition.field} {condition.operator}",
)
def test_condition_matches_same_tasks_as_written_rule(condition, write_file, models):
    tasks = traffic.generate_category_tasks(60)
    for number, task in enumerate(tasks):
        task["timestamp"] = 1.8e9 + number
        task["role"] = "reviewer"
        task["phase"] = "synthesis" if number % 2 else "worker"
        task["priority"] = ["2", "2.0", "low"][number % 3]
    requirements = get_search_requirements(["rules"])
    context = load_run_context([], write_file("log.jsonl", tasks), {"models": models}, requirements)
    matrix = build_search_dataset(context.engine, [], ["rules"]).matrix

    rules = [
        {"match": condition.to_match_dict(), "route": "small"},
        {"match": {}, "route": "large"},
    ]
    calls = replay_to_ledger(tasks, {"rules": rules}, MODELS).to_frame()
    expected = calls.model == "small"
    assert 0 < expected.sum() < len(tasks)
    assert condition.match_tasks(matrix).tolist() == expected.tolist()
