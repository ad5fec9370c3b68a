"""Conversion of provider usage objects to native token counts."""

import json

import pytest
from genai_prices import extract_usage

import routecli
from routecli.workload.usage_objects import parse_usage_object, parse_usage_objects

EXPECTED_COUNTS = {"input_tokens": 1000, "cache_read_tokens": 600, "output_tokens": 100}
# Each object describes a call with `EXPECTED_COUNTS`.
USAGE_BY_PROVIDER = {
    "chat": {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 600},
    },
    "responses": {
        "input_tokens": 1000,
        "output_tokens": 100,
        "input_tokens_details": {"cached_tokens": 600},
    },
    "anthropic": {"input_tokens": 400, "output_tokens": 100, "cache_read_input_tokens": 600},
    "bedrock": {
        "inputTokens": 400,
        "outputTokens": 100,
        "cacheReadInputTokens": 600,
        "totalTokens": 1100,
    },
    "gemini": {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 600,
        "candidatesTokenCount": 30,
        "thoughtsTokenCount": 70,
    },
    "xai": {
        "prompt_tokens": 1000,
        "completion_tokens": 30,
        "total_tokens": 1100,
        "cached_tokens": 600,
    },
    "deepseek": {
        "prompt_tokens": "1000",
        "completion_tokens": "100",
        "prompt_cache_hit_tokens": 600,
    },
    "xai responses": {
        "input_tokens": 1000,
        "output_tokens": 30,
        "total_tokens": 1100,
        "input_tokens_details": {"cached_tokens": 600},
        "output_tokens_details": {"reasoning_tokens": 70},
    },
    "vercel": {
        "inputTokens": 1000,
        "outputTokens": 100,
        "inputTokenDetails": {"cacheReadTokens": 600},
    },
    "pydantic ai": {"input_tokens": 1000, "output_tokens": 100, "cache_read_tokens": 600},
    "codex": {
        "input_tokens": 1000,
        "output_tokens": 100,
        "cached_input_tokens": 600,
        "cache_write_input_tokens": 300,
    },
    "gateway with anthropic counts": {
        "prompt_tokens": 400,
        "completion_tokens": 100,
        "total_tokens": 500,
        "cache_read_input_tokens": 600,
    },
    "older litellm": {
        "prompt_tokens": 610,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 600},
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": 390,
    },
    "langchain": {
        "input_tokens": 1000,
        "output_tokens": 100,
        "input_token_details": {"cache_read": 600},
    },
}


@pytest.mark.parametrize("provider", USAGE_BY_PROVIDER)
def test_usage_object_is_normalized(provider):
    call, auxiliary_calls = parse_usage_object(USAGE_BY_PROVIDER[provider])
    assert {field: call[field] for field in EXPECTED_COUNTS} == EXPECTED_COUNTS
    assert auxiliary_calls == []


def test_batch_may_mix_providers():
    columns = parse_usage_objects([None, *USAGE_BY_PROVIDER.values()]).columns
    for field, expected_count in EXPECTED_COUNTS.items():
        assert columns[field].to_pylist() == [None] + [expected_count] * len(USAGE_BY_PROVIDER)


@pytest.mark.parametrize(
    "totals",
    [{"input_tokens": 10, "output_tokens": 1}, {"prompt_tokens": 510, "completion_tokens": 51}],
    ids=["excludes_compaction", "includes_compaction"],
)
def test_auxiliary_calls_are_billed_once(totals):
    counts = {"input_tokens": 500, "output_tokens": 50}
    iterations = [
        {"type": "compaction", **counts},
        {"type": "advisor_message", "model": "large", **counts},
        {"type": "message"},
    ]
    main_call, auxiliary_calls = parse_usage_object(totals | {"iterations": iterations})
    assert (main_call["input_tokens"], main_call["output_tokens"]) == (10, 1)
    assert [(call["purpose"], call["model"], call["input_tokens"]) for call in auxiliary_calls] == [
        ("compact", None, 500),
        ("advise", "large", 500),
    ]


@pytest.mark.parametrize(
    ("usage", "expected_reason"),
    [
        ({"words": 5}, "no token counts"),
        ({"input_tokens": "many"}, "not a number"),
        ({"input_tokens": [1, 2]}, "not a number"),
    ],
)
def test_invalid_usage_error_includes_location_and_value(write_file, usage, expected_reason):
    log_path = write_file("log.jsonl", [{"usage": USAGE_BY_PROVIDER["chat"]}, {"usage": usage}])
    with pytest.raises(routecli.InputError) as error_info:
        routecli.import_logs(log_path, "out.jsonl", workers=1)
    message = str(error_info.value)
    assert message.startswith("log.jsonl:2: usage")
    assert repr(usage) in message
    assert expected_reason in message


def test_real_usage_objects_match_genai_prices(shared):
    lines = (shared / "logs/provider-usage-objects/usages.jsonl").read_text().splitlines()
    compared_count = 0
    for body in map(json.loads, lines):
        usage = body.get("usage") or body.get("usageMetadata") or {}
        is_anthropic = (
            usage.keys() >= {"input_tokens", "cache_creation_input_tokens"}
            and "iterations" not in usage
        )
        if not is_anthropic and "promptTokenCount" not in usage:
            continue
        body_with_model = body | {"model": "claude-haiku-4-5", "modelVersion": "gemini-2.5-pro"}
        provider_id = "anthropic" if is_anthropic else "google"
        expected = extract_usage(body_with_model, provider_id=provider_id).usage
        actual, _ = parse_usage_object(usage)
        for field in EXPECTED_COUNTS:
            assert actual[field] == (getattr(expected, field) or 0), usage
        compared_count += 1
    assert compared_count > 500


def test_langchain_cache_writes_are_summed_over_ttls():
    details = {"cache_creation": 0, "ephemeral_5m_input_tokens": 1, "ephemeral_1h_input_tokens": 8}
    usage = {"input_tokens": 10, "output_tokens": 1, "input_token_details": details}
    call, _ = parse_usage_object(usage)
    assert (call["cache_write_tokens"], call["cache_write_1h_tokens"]) == (9, 8)
