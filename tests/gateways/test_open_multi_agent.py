import json
from itertools import product
from pathlib import Path

import pytest

import routecli

MODELS = {
    "large": {"provider": "anthropic", "input_usd_per_mtok": 20, "output_usd_per_mtok": 80},
    "small": {"provider": "google", "input_usd_per_mtok": 1, "output_usd_per_mtok": 4},
    "custom": {"provider": "acme", "input_usd_per_mtok": 1, "output_usd_per_mtok": 4},
}


def export_policy(policy, output_path=None):
    return routecli.export(policy, "open-multi-agent", output_path, models=MODELS)


def list_routed_models(policy, log_path):
    return list(routecli.simulate(policy, log_path, models=MODELS).ledger().model)


def test_flattened_rules_route_like_original_policy(write_file):
    nested_rules = [{"match": {"leaf": True}, "route": "small"}, {"match": {}, "route": "large"}]
    policy = {
        "rules": [
            {"match": {"phase": ["coordinator", "synthesis"]}, "route": "large"},
            {
                "match": {"any": [{"role": "review"}, {"priority": "high"}]},
                "route": {"rules": nested_rules},
            },
            {"match": {}, "route": "small"},
        ]
    }
    config = json.loads(export_policy(policy).text)
    assert config["rules"][2] == {
        "match": {"taskRole": "review", "leaf": True},
        "route": {"model": "small", "provider": "gemini"},
    }

    values_by_field = {
        "phase": ["coordinator", "worker"],
        "role": ["review", "write"],
        "priority": ["high", "low"],
        "leaf": [True, False],
    }
    tasks = [
        dict(zip(values_by_field, values, strict=True), input_tokens=10, output_tokens=1)
        for values in product(*values_by_field.values())
    ]
    log_path = write_file("log.jsonl", tasks)
    expected_models = list_routed_models(policy, log_path)
    assert set(expected_models) == {"large", "small"}
    assert list_routed_models(config, log_path) == expected_models


def test_fallback_note_states_required_max_retries():
    route = {"model": "large", "fallback": "small", "max_retries": 3}
    result = export_policy({"rules": [{"match": {"phase": "worker"}, "route": route}]})
    (rule,) = result.config["rules"]
    assert rule["route"]["fallback"] == [{"model": "small", "provider": "gemini"}]
    assert "maxRetries: 3" in result.notes[0]


@pytest.mark.parametrize(
    ("match", "route", "expected_text"),
    [
        ({"contains": "bug"}, "large", "`contains`"),
        ({"category": "code"}, "large", "`category`"),
        ({"not": {"leaf": True}}, "large", "`not`"),
        ({"priority": "urgent"}, "large", "`priority`: 'urgent'"),
        ({}, {"cascade": ["small", "large"]}, "`cascade`"),
        ({"phase": "synthesis"}, {"model": "large", "fallback": "small"}, "`fallback`"),
        ({}, {"model": "large", "fallback": "small", "fallback_on": "any"}, "`fallback_on`"),
        ({}, {"model": "large", "api_key_env": "KEY"}, "`api_key_env`"),
        ({}, "custom", "no adapter for acme"),
    ],
)
def test_unsupported_feature_is_rejected(match, route, expected_text):
    with pytest.raises(routecli.InputError, match=expected_text):
        export_policy({"rules": [{"match": match, "route": route}]})


def test_script_reads_api_key_from_environment(tmp_path):
    route = {"model": "custom", "base_url": "http://127.0.0.1:1/v1", "api_key_env": "EXAMPLE_KEY"}
    script_path = tmp_path / "routing.ts"
    export_policy(route, script_path)
    script = script_path.read_text()
    assert 'apiKey: process.env["EXAMPLE_KEY"]' in script
    assert 'provider: "openai"' in script


@pytest.mark.parametrize("gateway", ["litellm", "open-multi-agent"])
@pytest.mark.parametrize(
    "secret_fields",
    [
        {"api_key": "s3cret"},
        {"api_key_env": "sk-s3cret"},
        {"base_url": "http://me:s3cret@127.0.0.1:1/v1"},
        {"base_url": "http://127.0.0.1:1/v1?key=s3cret"},
    ],
)
def test_literal_secret_is_rejected_and_not_quoted(gateway, secret_fields, write_file):
    with pytest.raises(routecli.InputError, match="api_key_env") as error_info:
        routecli.export({"model": "large", **secret_fields}, gateway, "routing.ts", models=MODELS)
    assert "s3cret" not in str(error_info.value)
    assert not Path("routing.ts").exists()
