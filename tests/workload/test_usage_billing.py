"""Media counts, tool fees, tiers, charges and iterations in provider usage objects."""

import json

import pytest
from genai_prices import extract_usage

from routecli.workload.usage_objects import parse_usage_object, parse_usage_objects

CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
RESPONSES = {"input_tokens": 1000, "output_tokens": 100}
GEMINI = {"promptTokenCount": 1000, "candidatesTokenCount": 100}


def list_modalities(**counts):
    return [{"modality": name, "tokenCount": count} for name, count in counts.items()]


CASES = {
    "chat audio": (
        CHAT
        | {
            "prompt_tokens_details": {"audio_tokens": 700},
            "completion_tokens_details": {"audio_tokens": 60, "image_tokens": 30},
        },
        {"input_audio_tokens": 700, "output_audio_tokens": 60, "output_image_tokens": 30},
    ),
    "realtime cached audio": (
        RESPONSES
        | {
            "input_token_details": {
                "audio_tokens": 700,
                "cached_tokens": 500,
                "cached_tokens_details": {"audio_tokens": 400},
            }
        },
        {"input_audio_tokens": 700, "cache_read_tokens": 500, "cache_read_audio_tokens": 400},
    ),
    "media count above its total": (
        CHAT | {"completion_tokens_details": {"reasoning_tokens": 30, "image_tokens": 100}},
        {"output_tokens": 100, "output_image_tokens": 70},
    ),
    "twelve-hour writes": (
        RESPONSES
        | {
            "input_tokens_details": {
                "cache_write_tokens": 900,
                "cache_write_tokens_details": {"ttl_12h_tokens": 800, "ttl_30m_tokens": 100},
            }
        },
        {"input_tokens": 1000, "cache_write_tokens": 900, "cache_write_12h_tokens": 800},
    ),
    "bedrock one-hour writes": (
        {
            "inputTokens": 10,
            "outputTokens": 1,
            "cacheWriteInputTokens": 90,
            "cacheDetails": [{"ttl": "1h", "inputTokens": 60}, {"ttl": "5m", "inputTokens": 30}],
        },
        {"input_tokens": 100, "cache_write_1h_tokens": 60},
    ),
    "gemini modalities": (
        GEMINI
        | {
            "cachedContentTokenCount": 250,
            "promptTokensDetails": list_modalities(AUDIO=300, IMAGE=100, DOCUMENT=50, VIDEO=400),
            "cacheTokensDetails": list_modalities(AUDIO=100, VIDEO=150),
            "candidatesTokensDetails": list_modalities(IMAGE=90, TEXT=10),
        },
        {
            "input_audio_tokens": 300,
            "input_image_tokens": 150,
            "input_video_tokens": 250,
            "cache_read_audio_tokens": 100,
            "output_image_tokens": 90,
        },
    ),
    "gemini total without thoughts": (
        GEMINI | {"totalTokenCount": 1500},
        {"output_tokens": 500, "reasoning_tokens": 400},
    ),
    "gemini thoughts inside candidates": (
        GEMINI | {"thoughtsTokenCount": 70, "totalTokenCount": 1100},
        {"output_tokens": 100, "reasoning_tokens": 70},
    ),
    "total above input and output": (
        RESPONSES | {"total_tokens": 1500},
        {"output_tokens": 500, "reasoning_tokens": 400},
    ),
    "total with excluded cache and reasoning": (
        RESPONSES | {"cache_read_input_tokens": 2000, "total_tokens": 3500},
        {"input_tokens": 3000, "output_tokens": 500},
    ),
    "total without an input count": (
        {"completion_tokens": 100, "total_tokens": 1100},
        {"input_tokens": 1000, "output_tokens": 100},
    ),
    "litellm grounding": (
        CHAT
        | {
            "total_tokens": 1900,
            "prompt_tokens_details": {"web_search_requests": 2, "tool_use_tokens": 800},
        },
        {"input_tokens": 1000, "output_tokens": 100, "web_searches": 2},
    ),
    "litellm without cache writes": (
        CHAT
        | {
            "cache_read_input_tokens": 990,
            "cache_creation_input_tokens": 500,
            "prompt_tokens_details": {"cached_tokens": 0},
        },
        {"input_tokens": 1500, "cache_read_tokens": 990},
    ),
    "xai": (
        RESPONSES
        | {
            "cost_in_usd_ticks": 25_000_000,
            "server_side_tool_usage_details": {"web_search_calls": 2, "x_search_calls": 3},
        },
        {"cost_usd": 0.0025, "is_charged": True, "web_searches": 2, "x_searches": 3},
    ),
    "perplexity": (
        CHAT | {"num_search_queries": 4, "cost": {"total_cost": 0.5}},
        {"web_searches": 4, "cost_usd": 0.5, "is_charged": True},
    ),
    "openrouter free call": (
        CHAT | {"cost": 0, "is_byok": False},
        {"cost_usd": 0, "is_charged": True},
    ),
    "openrouter byok": (
        CHAT | {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}},
        {"cost_usd": 5.25},
    ),
    "placeholder cost": (CHAT | {"cost": 0}, {"cost_usd": None, "is_charged": None}),
    "fast mode": (
        RESPONSES | {"service_tier": "standard", "speed": "fast"},
        {"service_tier": "fast"},
    ),
    "vertex traffic type": (
        GEMINI | {"serviceTier": "standard", "trafficType": "ON_DEMAND_FLEX"},
        {"service_tier": "ON_DEMAND_FLEX"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_usage_object_gives_billing_fields(case):
    usage, expected_fields = CASES[case]
    call, _ = parse_usage_object(usage)
    assert {field: call.get(field) for field in expected_fields} == expected_fields


def test_fields_do_not_depend_on_the_batch():
    columns = parse_usage_objects([usage for usage, _ in CASES.values()]).columns
    for row_index, (_, expected_fields) in enumerate(CASES.values()):
        for field, expected_value in expected_fields.items():
            column = columns[field]
            values = column if isinstance(column, list) else column.to_pylist()
            assert values[row_index] == expected_value


def test_text_usage_adds_no_media_columns():
    usage = CHAT | {"prompt_tokens_details": {"audio_tokens": 0}}
    assert "input_audio_tokens" not in parse_usage_objects([usage]).columns


@pytest.mark.parametrize(
    "totals",
    [RESPONSES, {"prompt_tokens": 2700, "completion_tokens": 150}],
    ids=["anthropic", "litellm"],
)
def test_only_attempts_with_output_are_billed(totals):
    iterations = [
        {"type": "message", "model": "first", "input_tokens": 800, "output_tokens": 0},
        {"type": "message", "model": "second", "input_tokens": 900, "output_tokens": 50},
        {"type": "fallback_message", "model": "third", **RESPONSES},
    ]
    call, [attempt] = parse_usage_object(totals | {"iterations": iterations})
    assert (call["input_tokens"], call["output_tokens"]) == (1000, 100)
    assert "context_tokens" not in call
    assert (attempt["purpose"], attempt["model"], attempt["input_tokens"]) == (
        "attempt",
        "second",
        900,
    )


def test_context_is_the_largest_iteration():
    iterations = [
        {"type": "message", "input_tokens": 600},
        {"type": "advisor_message", "model": "large", "input_tokens": 5000},
        {"type": "message", "input_tokens": 400, "cache_read_input_tokens": 300},
    ]
    call, _ = parse_usage_object(RESPONSES | {"iterations": iterations})
    assert call["context_tokens"] == 700


def test_real_gemini_media_counts_match_genai_prices(shared):
    genai_fields_by_field = {
        "input_audio_tokens": "input_audio_tokens",
        "input_image_tokens": "input_image_tokens",
        "output_image_tokens": "output_image_tokens",
        "cache_read_audio_tokens": "cache_audio_read_tokens",
        "cache_read_image_tokens": "cache_image_read_tokens",
    }
    lines = (shared / "logs/provider-usage-objects/usages.jsonl").read_text().splitlines()
    nonzero_fields = set()
    for body in map(json.loads, lines):
        if "promptTokenCount" not in body.get("usageMetadata", {}):
            continue
        body["modelVersion"] = "gemini-2.5-pro"
        expected = extract_usage(body, provider_id="google").usage
        actual, _ = parse_usage_object(body["usageMetadata"])
        for field, genai_field in genai_fields_by_field.items():
            assert actual.get(field, 0) == (getattr(expected, genai_field) or 0), body
        nonzero_fields.update(filter(actual.get, genai_fields_by_field))
    assert nonzero_fields == genai_fields_by_field.keys()
