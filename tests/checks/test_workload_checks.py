from tests.checks.builders import format_rules_policy, summarize_finding

TASK = {"model": "large", "input_tokens": 1000, "output_tokens": 100}


def test_rules_that_never_or_always_fire_are_warnings(check_policy):
    policy = format_rules_policy(
        "{category: cod}", "{agent: a}", "{input_tokens: {gt: 5}}", "{category: code}", "{}"
    )
    findings = check_policy(policy, [TASK | {"category": "code"}, TASK])
    assert [summarize_finding(finding) for finding in findings] == [
        ("p.yaml:2", "warning", "rule_never_fires"),
        ("p.yaml:3", "warning", "rule_never_fires"),
        ("p.yaml:4", "warning", "rule_always_fires"),
        ("p.yaml:5", "warning", "rule_never_fires"),
    ]
    expected_causes = ["category are code", "no task has agent", "all 2 tasks", "the 1 task"]
    for finding, expected_cause in zip(findings, expected_causes, strict=True):
        assert expected_cause in finding["message"]


def test_nested_rule_is_checked_only_on_tasks_that_reach_it(check_policy):
    nested_route = {"rules": [{"match": {"category": "chat"}, "route": "small"}]}
    policy = {"rules": [{"match": {"category": "code"}, "route": nested_route}]}
    (finding,) = check_policy(policy, [TASK | {"category": "code"}, TASK | {"category": "chat"}])
    assert finding["code"] == "rule_never_fires"
    assert "chat" in finding["message"]


def test_context_window_overflow_is_warning(check_policy):
    tasks = [TASK, TASK | {"id": "oversized", "input_tokens": 100_001}]
    (finding,) = check_policy("model: small", tasks)
    assert finding["code"] == "context_window_exceeded"
    for expected_text in ("100,000 tokens", "1 request", "task oversized", "1 would fail"):
        assert expected_text in finding["message"]

    finding, _note = check_policy("{model: small, fallback: other}", tasks)
    assert finding["code"] == "context_window_exceeded"
    assert "would fail" not in finding["message"]


def test_sticky_without_conversations_is_warning(check_policy):
    (finding,) = check_policy("model: large\nsticky: true", [TASK])
    assert summarize_finding(finding) == ("p.yaml:2", "warning", "sticky_without_conversations")


def test_replay_error_does_not_suppress_other_findings(check_policy):
    policy = "classifier: {model: nonexistent, labels: {a: large}}"
    findings = check_policy(policy, [TASK], exit_code=1)
    assert [finding["code"] for finding in findings] == ["unknown_model", "replay_failed"]
