from tests.analysis.builders import build_task, get_diagnostic_values


def test_unused_rule_produces_warning(simulate_policy):
    rules = [
        {"match": {"category": "code"}, "route": "small"},
        {"match": {"category": "chatt"}, "route": "small"},
        {"match": {}, "route": "large"},
    ]
    tasks = [build_task(1, category="code"), build_task(2, category="chat")]
    report = simulate_policy({"name": "typo", "rules": rules}, tasks)
    expected_values = {"policy": "typo", "rule_numbers": [2], "task_count": 2}
    assert get_diagnostic_values(report, "unused_rules") == expected_values


def test_sticky_policy_without_conversations_produces_warning(simulate_policy):
    report = simulate_policy({"name": "pinned", "model": "large", "sticky": True}, [build_task(1)])
    assert get_diagnostic_values(report, "sticky_without_conversations") == {"policies": ["pinned"]}


def test_open_breaker_without_timestamps_produces_warning(simulate_policy):
    policy = {"model": "large", "fallback": "other", "breaker": {"failures": 2}}
    tasks = [build_task(number) for number in range(4)]
    report = simulate_policy(policy, tasks, faults="down:acme")
    assert get_diagnostic_values(report, "breaker_without_timestamps") == {"task_count": 4}
