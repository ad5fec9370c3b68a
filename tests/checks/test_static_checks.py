from dataclasses import replace

import pytest

from routecli.catalog.catalog import ModelCatalog
from tests.checks.builders import format_rules_policy, summarize_finding


def test_all_errors_are_reported_with_line_numbers(check_policy):
    policy = """\
rules:
  - match: {}
    route: smalll
  - match: {phase: worker}
    route:
      model: large
      fallback: [other, small]
      max_retries: 1
"""
    findings = check_policy(policy, exit_code=1)
    assert [summarize_finding(finding) for finding in findings] == [
        ("p.yaml:3", "error", "unknown_model"),
        ("p.yaml:4", "error", "shadowed_rule"),
        ("p.yaml:8", "error", "unreachable_fallback"),
    ]
    model_message, rule_message, fallback_message = (finding["message"] for finding in findings)
    assert "'smalll'" in model_message
    assert "'small'" in model_message
    assert rule_message.startswith("rule 2")
    assert "fallback to small is unreachable with max_retries: 1" in fallback_message


@pytest.mark.parametrize(
    ("matches", "expected_code"),
    [
        (["{category: a}", "{category: A, tools: 3}"], "shadowed_rule"),
        (["{category: a}", "{category: b}", "{category: [a, b]}"], "shadowed_rule"),
        (["{tools: {gte: 2}}", "{tools: {gt: 2, lt: 9}}"], "shadowed_rule"),
        (["{tools: {gte: 2}}", "{tools: [2, 5]}"], "shadowed_rule"),
        (["{contains: [bug, fix]}", "{contains: [Debug, prefix]}"], "shadowed_rule"),
        (["{any: [{leaf: true}, {role: a}]}", "{role: a}"], "shadowed_rule"),
        (["{not: {category: a}}", "{not: {category: [a, b]}}"], "shadowed_rule"),
        (["{tools: {gt: 3, lte: 3}}"], "contradictory_rule"),
        (["{phase: synthesis, leaf: true}"], "contradictory_rule"),
    ],
)
def test_unreachable_rule_is_error(check_policy, matches, expected_code):
    (finding,) = check_policy(format_rules_policy(*matches), exit_code=1)
    assert summarize_finding(finding) == (f"p.yaml:{len(matches) + 1}", "error", expected_code)
    assert finding["message"].startswith(f"rule {len(matches)}")


def test_partially_overlapping_rules_are_valid(check_policy):
    policy = format_rules_policy(
        "{tools: {gt: 2}}",
        "{tools: {gte: 2}}",
        "{contains: debug}",
        "{contains: bug}",
        "{leaf: true}",
        "{leaf: false}",
        "{}",
    )
    assert check_policy(policy) == []


@pytest.mark.parametrize(
    ("policy", "expected_code", "expected_text"),
    [
        ("{model: large, fallback: middle, max_retries: 1}", "same_provider_fallback", "acme"),
        ("{choose: {from: [other, large]}, fallback: middle}", "same_provider_fallback", "acme"),
        ("cascade: [small, large]", "cascade_step_always_accepts", "`accept`"),
        (
            "cascade: [{route: small, accept: {by: heuristic, min_confidence: 1}}, large]",
            "cascade_step_never_accepts",
            "`min_confidence` is 1",
        ),
        ("choose: {from: [small, large], needs: code}", "missing_strengths", "`needs` (code)"),
    ],
)
def test_risky_route_is_warning(check_policy, policy, expected_code, expected_text):
    (finding,) = check_policy(policy)
    assert summarize_finding(finding) == ("p.yaml:1", "warning", expected_code)
    assert expected_text in finding["message"]


@pytest.mark.parametrize(
    ("policy", "expected_key"),
    [
        ("{model: large, apiKey: sk-secret}", "api_key"),
        ("{model: large, api_key_env: sk-secret}", "api_key_env"),
        ("{model: large, base_url: 'http://me:sk-secret@host'}", "base_url"),
        ("{model: large, models: {large: {params: {api_key: sk-secret}}}}", "params"),
    ],
)
def test_literal_secret_is_reported_but_not_quoted(check_policy, policy, expected_key):
    (finding,) = check_policy(policy)
    assert summarize_finding(finding) == ("p.yaml:1", "warning", "literal_secret")
    assert finding["message"].startswith(f"`{expected_key}`")
    assert "sk-secret" not in finding["message"]


def test_deprecated_model_is_warning(check_policy, monkeypatch):
    # The date is injected, because the price libraries drop models after their retirement.
    resolve_model = ModelCatalog.resolve_model

    def resolve_deprecated_model(*arguments, **options):
        return replace(resolve_model(*arguments, **options), deprecation_date="2025-06-06")

    monkeypatch.setattr(ModelCatalog, "resolve_model", resolve_deprecated_model)
    (finding,) = check_policy("model: large")
    assert summarize_finding(finding) == ("p.yaml:1", "warning", "deprecated_model")
    assert "2025-06-06" in finding["message"]


def test_fallback_to_another_region_is_valid(check_policy):
    policy = "{model: large, fallback: {model: large, region: eu}, max_retries: 1}"
    assert check_policy(policy) == []


def test_default_max_retries_is_note(check_policy):
    (finding,) = check_policy("{model: large, fallback: [other, small]}")
    assert summarize_finding(finding) == ("p.yaml:1", "note", "default_max_retries")
    assert finding["message"].endswith("set it to 2.")


def test_invalid_policy_file_is_input_error(cli, write_file):
    write_file("p.yaml", "modle: a")
    assert "'modle'" in cli("check p.yaml", exit_code=2).stderr
