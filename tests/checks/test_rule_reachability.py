from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routecli.checks import rule_reachability
from routecli.checks.match_index import MatchIndex
from routecli.checks.rule_reachability import ShadowingAnalyzer, find_contradiction, implies_match
from routecli.policy.match import RuleMatch
from tests.builders import limit_examples
from tests.replay.reference_router import evaluate_match
from tests.replay.test_routing_properties import generate_tasks, match_strategy

TASKS = [task for seed in range(40) for task in generate_tasks(Random(seed))]


@limit_examples(100)
@given(st.lists(match_strategy, min_size=1, max_size=4))
def test_rule_reported_as_unreachable_routes_no_task(match_configs):
    matches = list(map(RuleMatch.model_validate, match_configs))
    matching_tasks = [task for task in TASKS if evaluate_match(match_configs[-1], task)]
    if find_contradiction(matches[-1]):
        assert not matching_tasks
    elif shadowing_indices := ShadowingAnalyzer(matches).find_shadowing_rules(len(matches) - 1):
        for task in matching_tasks:
            assert any(evaluate_match(match_configs[index], task) for index in shadowing_indices)


@limit_examples(200)
@given(st.lists(match_strategy, min_size=1, max_size=6))
def test_index_has_no_false_negatives(match_configs):
    matches = list(map(RuleMatch.model_validate, match_configs))
    match_index = MatchIndex(matches)
    for premise in matches:
        conjunction = tuple(premise.conditions.items())
        implied = {
            index for index, match in enumerate(matches) if implies_match(conjunction, match)
        }
        assert implied <= set(match_index.find_candidates(conjunction).tolist())


@pytest.mark.parametrize(
    "build_match",
    [
        lambda index: {"agent": "shared", "category": f"category-{index}"},
        lambda index: {"agent": "shared", "input_tokens": {"lt": index + 1}},
        lambda index: {"contains": [f"word{index}x", f"term{index}x"]},
        lambda index: {"any": [{"role": f"role-{index}"}, {"regex": f"^{index}$"}]},
    ],
)
def test_comparison_count_is_linear_in_rule_count(build_match, monkeypatch):
    comparisons = []

    def count_comparison(conjunction, match):
        comparisons.append(match)
        return implies_match(conjunction, match)

    monkeypatch.setattr(rule_reachability, "implies_match", count_comparison)
    rule_count = 200
    configs = [*map(build_match, range(rule_count)), build_match(150)]
    analyzer = ShadowingAnalyzer(list(map(RuleMatch.model_validate, configs)))
    results = list(map(analyzer.find_shadowing_rules, range(len(configs))))
    assert results == [[]] * rule_count + [[150]]
    assert len(comparisons) < rule_count
