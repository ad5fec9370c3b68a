"""The findings of `routecli check` for a LiteLLM config."""

import pytest

import routecli
from tests.gateways.litellm_builders import build_config, build_deployment, build_log

SMALL = build_deployment("chat", "small")
BACKUP = build_deployment("backup", "other")


@pytest.mark.parametrize(
    ("config", "expected_codes"),
    [
        (build_config(SMALL, BACKUP, fallbacks=[{"chat": ["backup"]}]), []),
        (
            build_config(
                build_deployment("chat", "small", order=1),
                build_deployment("chat", "other", order=2),
            ),
            [],
        ),
        (build_config(build_deployment("chat", "small", rpm=60)), ["unenforced_rate_limit"]),
        (
            build_config(SMALL, build_deployment("chat", "other", weight=1)),
            ["deployment_without_traffic"],
        ),
        (
            build_config(SMALL, build_deployment("chat", "other", order=1)),
            ["deployment_without_traffic"],
        ),
        (
            build_config(SMALL, BACKUP, model_group_alias={"chat": "backup"}),
            ["deployment_without_traffic"],
        ),
        (build_config(SMALL | {"tpm": 1000}), ["unenforced_rate_limit"]),
        (build_config(SMALL, model_group_alias={"fast": "chta"}), ["unknown_alias_target"]),
        (build_config(SMALL, routing_strategy="least-busy"), ["strategy_without_alternatives"]),
        (build_config(SMALL, SMALL, routing_strategy="least-busy"), ["unsupported_setting"]),
        (build_config(SMALL, fallbacks=[{"chat": ["missing"]}]), ["unknown_fallback_target"]),
        (build_config(SMALL, default_fallbacks=["missing"]), ["unknown_fallback_target"]),
        (build_config(SMALL, fallbacks=[{"missing": ["chat"]}]), ["unknown_fallback_source"]),
        (
            build_config(
                SMALL, build_deployment("backup", "small"), fallbacks=[{"chat": ["backup"]}]
            ),
            ["same_provider_fallback"],
        ),
        (build_config(SMALL) | {"litellm_settings": {"cache": True}}, ["response_cache"]),
    ],
)
def test_static_findings(config, expected_codes, models):
    findings = routecli.check(config, models=models).findings
    assert [finding.code for finding in findings] == expected_codes


def test_unpriced_model_does_not_stop_the_other_checks(write_file, models):
    config_text = (
        "model_list:\n"
        "  - {model_name: chat, litellm_params: {model: small}}\n"
        "  - model_name: local\n"
        "    litellm_params:\n"
        "      model: openai/unpriced-model\n"
        "      api_key: sk-test-0123456789\n"
        "litellm_settings:\n"
        "  fallbacks: [{chat: [missing]}]\n"
    )
    log_path = write_file("log.jsonl", build_log(requested_model="retired"))
    findings = routecli.check(
        write_file("config.yaml", config_text), log_path, models=models
    ).findings
    assert [(finding.code, finding.place) for finding in findings] == [
        ("unknown_model", "config.yaml:3"),
        ("unknown_fallback_target", "config.yaml:8"),
        ("unserved_name", "config.yaml:1"),
        ("literal_secret", "config.yaml:6"),
    ]
    assert "sk-test" not in repr(findings)
