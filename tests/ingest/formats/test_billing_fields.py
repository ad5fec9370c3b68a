"""The tool fees, media counts, tiers, hosts and charges that each format states."""

import json

import pytest

import routecli
from tests.ingest.formats.builders import (
    GEMINI_RESPONSE,
    build_anthropic_message,
    build_assistant_row,
    build_chat_completion,
)

USAGE = {"input_tokens": 1000, "output_tokens": 100}
BEDROCK_MODEL = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
PAGE_VISIT = {"type": "web_search_call", "action": {"type": "open_page"}}
FILE_SEARCH = {"type": "file_search_call"}


def build_response(**fields):
    return {"id": "resp_0123456789abcdef", "object": "response", "model": "large"} | {
        "usage": USAGE,
        "output": [],
        **fields,
    }


def build_grounded_response(**grounding):
    usage = {"promptTokenCount": 10, "toolUsePromptTokenCount": 500, "candidatesTokenCount": 5}
    return GEMINI_RESPONSE | {
        "candidates": [{"groundingMetadata": grounding}],
        "usageMetadata": usage | {"totalTokenCount": 515},
    }


def build_refusal(category, timestamp, output_tokens=0):
    return build_anthropic_message() | {
        "timestamp": timestamp,
        "stop_reason": "refusal",
        "stop_details": {"category": category},
        "usage": {"input_tokens": 1000, "output_tokens": output_tokens},
    }


def build_litellm_row(**fields):
    return {"request_id": "r1", "call_type": "acompletion", "model": "large", "spend": 0.5} | {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        **fields,
    }


def build_span(attributes):
    return {
        "context": {"trace_id": "t", "span_id": "s"},
        "attributes": {
            "gen_ai.request.model": "large",
            "gen_ai.usage.input_tokens": 1000,
            "gen_ai.usage.output_tokens": 100,
            **attributes,
        },
    }


def build_observation(usage, **fields):
    row = {"id": "o", "traceId": "t", "type": "GENERATION", "model": "large"}
    return row | {"usageDetails": usage, **fields}


def build_bucket(**result):
    results = [{"model": "large", "num_model_requests": 5, "batch": False, **result}]
    return {"object": "bucket", "start_time": 1796860800, "results": results}


def build_litellm_cache_row(input_tokens):
    """Build a row with 5,000 `prompt_tokens`, whose cost is that of `input_tokens`."""
    usage = {"prompt_tokens": 5000, "completion_tokens": 0, "cache_creation_input_tokens": 2000}
    spend = ((input_tokens - 2000) * 3 + 2000 * 3.75) / 1e6
    return build_litellm_row(
        model="claude-sonnet-4-20250514", spend=spend, metadata={"usage_object": usage}
    )


CASES = {
    "api tool calls": (
        build_response(output=[SEARCH, PAGE_VISIT, SEARCH | {"status": "failed"}, FILE_SEARCH]),
        {"web_searches": 1, "file_searches": 1},
    ),
    "api stated searches": (
        build_response(output=[SEARCH], tool_usage={"web_search": {"num_requests": 0}}),
        {"web_searches": None},
    ),
    "api search model": (build_chat_completion(model="gpt-5-search-api"), {"web_searches": 1}),
    "api search grounding": (
        build_grounded_response(webSearchQueries=["a", "b", "a", ""]),
        {"web_searches": 2, "input_tokens": 10, "output_tokens": 5},
    ),
    "api maps grounding": (
        build_grounded_response(webSearchQueries=["a"], groundingChunks=[{"maps": {"uri": "u"}}]),
        {"web_searches": None, "maps_searches": 1},
    ),
    "api streamed grounding": (
        {
            "request": {"model": "large"},
            "response": [build_grounded_response(webSearchQueries=["a"]), GEMINI_RESPONSE],
        },
        {"web_searches": 1},
    ),
    "api served tier": (
        {"request": {"service_tier": "priority"}, "response": build_chat_completion()},
        {"service_tier": None},
    ),
    "api requested tier": (
        {"request": {"service_tier": "flex"}, "response": build_chat_completion(service_tier=None)},
        {"service_tier": "flex"},
    ),
    "api bedrock profile": (
        {
            "request": {"url": f"https://bedrock.test/model/{BEDROCK_MODEL}/invoke", "body": {}},
            "response": {
                "headers": {"X-Amzn-Bedrock-Service-Tier": "flex"},
                "body": build_anthropic_message() | {"model": "claude-sonnet-4-5-20250929"},
            },
        },
        {"model": BEDROCK_MODEL, "service_tier": "flex"},
    ),
    "api data residency": (
        {
            "request": {"url": "https://eu.api.openai.com/v1/responses"},
            "response": build_response(),
        },
        {"inference_geo": "eu"},
    ),
    "api free refusal": (build_refusal("cyber", "2026-12-01"), {"cost_usd": 0}),
    "api refusal before billing began": (build_refusal("bio", "2026-09-23"), {"cost_usd": 0}),
    "api billed refusal": (build_refusal("bio", "2026-09-24"), {"cost_usd": None}),
    "api refusal with output": (build_refusal("cyber", "2026-12-01", 5), {"cost_usd": None}),
    "claude code refusal": (
        build_assistant_row("m", output_tokens=0, stop_reason="refusal"),
        {"cost_usd": 0, "is_charged": True},
    ),
    "litellm base model": (
        build_litellm_row(
            model="azure/production",
            custom_llm_provider="azure",
            model_map_information={"model_map_key": "azure/gpt-4o"},
        ),
        {"model": "azure/gpt-4o"},
    ),
    "litellm pricing basis": (
        build_litellm_row(cost_breakdown={"service_tier": "flex", "data_residency": "eu"}),
        {"service_tier": "flex", "inference_geo": "eu", "is_charged": None},
    ),
    "litellm tool calls": (
        build_litellm_row(response=build_response(output=[SEARCH, PAGE_VISIT, FILE_SEARCH])),
        {"web_searches": 1, "file_searches": 1},
    ),
    "litellm total": (build_litellm_row(total_tokens=1500), {"output_tokens": 500}),
    "litellm provider charge": (
        build_litellm_row(
            custom_llm_provider="openrouter", response={"usage": USAGE | {"cost": 2}}
        ),
        {"cost_usd": 2, "is_charged": True},
    ),
    "litellm estimate in usage": (
        build_litellm_row(response={"usage": USAGE | {"cost": 0.5}}),
        {"cost_usd": 0.5, "is_charged": None},
    ),
    "litellm input with writes": (build_litellm_cache_row(5000), {"input_tokens": 5000}),
    "litellm input without writes": (build_litellm_cache_row(7000), {"input_tokens": 7000}),
    "otel media": (
        build_span(
            {
                "gen_ai.usage.audio.input_tokens": 600,
                "gen_ai.usage.cache_read.input_tokens": 300,
                "gen_ai.usage.audio.cache_read.input_tokens": 200,
                "llm.token_count.completion_details.audio": 80,
                "gen_ai.usage.details.web_search_requests": 2,
            }
        ),
        {
            "input_tokens": 1000,
            "input_audio_tokens": 600,
            "cache_read_audio_tokens": 200,
            "output_audio_tokens": 80,
            "web_searches": 2,
        },
    ),
    "otel total": (
        build_span({"llm.usage.total_tokens": 1500}),
        {"output_tokens": 500, "reasoning_tokens": 400},
    ),
    "otel requested tier": (
        build_span({"llm.invocation_parameters": '{"service_tier": "flex"}'}),
        {"service_tier": "flex"},
    ),
    "otel served tier": (
        build_span(
            {"openai.request.service_tier": "priority", "openai.response.service_tier": "default"}
        ),
        {"service_tier": None},
    ),
    "otel response body": (
        build_span(
            {
                "output.value": json.dumps(
                    {"usage": USAGE | {"server_tool_use": {"web_search_requests": 3}}}
                ),
                "server.address": "us.api.openai.com",
            }
        ),
        {"input_tokens": 1000, "web_searches": 3, "inference_geo": "us"},
    ),
    "langfuse disjoint media": (
        build_observation(
            {"input": 400, "input_audio_tokens": 600, "output": 20, "output_audio": 80}
            | {"web_search_requests": 2, "total": 1102},
            modelParameters={"service_tier": "priority"},
        ),
        {
            "input_tokens": 1000,
            "input_audio_tokens": 600,
            "output_tokens": 100,
            "output_audio_tokens": 80,
            "web_searches": 2,
            "service_tier": "priority",
        },
    ),
    "langfuse inclusive media": (
        build_observation({"input": 1000, "input_audio": 600, "output": 100, "total": 1100}),
        {"input_tokens": 1000, "input_audio_tokens": 600, "output_tokens": 100},
    ),
    "langfuse total": (
        build_observation({"input": 1000, "output": 100, "total": 1500}, output=[SEARCH]),
        {"output_tokens": 500, "web_searches": 1},
    ),
    "openai usage media": (
        build_bucket(
            **USAGE,
            input_cached_tokens=300,
            input_audio_tokens=400,
            input_cached_audio_tokens=200,
            output_image_tokens=60,
            input_cache_write_tokens=100,
            input_cache_write_12h_tokens=70,
        ),
        {
            "input_tokens": 1000,
            "input_audio_tokens": 600,
            "cache_read_audio_tokens": 200,
            "output_image_tokens": 60,
            "cache_write_12h_tokens": 70,
        },
    ),
    "openai usage with text totals": (
        build_bucket(**USAGE, input_audio_tokens=5000, output_audio_tokens=50),
        {"input_tokens": 6000, "output_tokens": 150},
    ),
    "openai usage searches": (
        build_bucket(object="organization.usage.web_searches.result", num_requests=7),
        {"web_searches": 7},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_row_gives_billing_fields(import_tasks, case):
    row, expected_fields = CASES[case]
    [task] = import_tasks([row])
    assert {field: task.get(field) for field in expected_fields} == expected_fields


def test_image_generation_is_a_call_to_the_image_model(import_tasks):
    response = build_response(
        tools=[{"type": "image_generation", "model": "gpt-image-2"}],
        tool_usage={"image_gen": {"input_tokens": 40, "output_tokens": 4000}},
    )
    [task] = import_tasks([response])
    [call] = task["outcomes"]
    assert (call["purpose"], call["model"]) == ("generate_image", "gpt-image-2")
    assert (task["output_tokens"], call["output_image_tokens"]) == (100, 4000)


def test_codex_searches_belong_to_the_next_usage(import_tasks):
    def build_usage_row(input_tokens):
        usage = {"input_tokens": input_tokens, "output_tokens": 1}
        return {"type": "token_usage_record", "payload": {"usage": usage}}

    items = [{"type": "response_item", "payload": item} for item in (SEARCH, PAGE_VISIT)]
    tasks = import_tasks([*items, build_usage_row(10), build_usage_row(20)])
    assert {task["input_tokens"]: task.get("web_searches") for task in tasks} == {10: 1, 20: None}


def test_openrouter_row_without_cost_is_not_free(import_tasks):
    tasks = import_tasks(
        "generation_id,created_at,cost_total,tokens_prompt,tokens_completion,model_permaslug\n"
        "gen-1,2026-12-01 09:00:00,0.02,1000,100,acme/large\n"
        "gen-2,2026-12-01 09:00:01,,1000,100,acme/large\n"
    )
    assert tasks.get_column("cost_usd") == [0.02, None]
    assert tasks.get_column("is_charged") == [True, None]


@pytest.mark.parametrize(
    ("model_names", "policies", "expected_call_count"),
    [(["large"], [], 2), (["large"], ["small"], 2), (["large", "small"], [], 4)],
)
def test_report_bills_every_call_of_an_evaluation(
    write_file, models, model_names, policies, expected_call_count
):
    outcomes = [{"model": name, **USAGE} for name in model_names]
    evaluation = write_file("evaluation.jsonl", [{"id": i, "outcomes": outcomes} for i in "ab"])
    production = write_file("production.jsonl", outcomes * 2)

    def report_recorded(log_path):
        result = routecli.report(log_path, policies=policies, models=models, workers=1)
        return json.loads(result.render("json"))["recorded"]

    recorded = report_recorded(evaluation)
    assert recorded["calls"] == expected_call_count
    assert recorded["cost_usd"] == pytest.approx(report_recorded(production)["cost_usd"])


def test_searches_without_a_model_are_reported(import_tasks):
    searches = build_bucket(
        object="organization.usage.web_searches.result", num_requests=7, model=None
    )
    tasks = import_tasks([build_bucket(**USAGE), searches])
    assert tasks.warning_values["openai_searches_not_grouped_by_model"]["count"] == 7
