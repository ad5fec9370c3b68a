"""The `helicone`, `portkey` and `cloudflare` formats."""

import json

from tests.ingest.formats.builders import build_anthropic_message, format_csv

TIMESTAMP = "2026-12-01T09:00:00Z"
REQUEST = {"model": "alias", "temperature": 0.5, "messages": [{"role": "user", "content": "Hi"}]}


def build_helicone_row(request_id="h1", **overrides):
    return {
        "request_id": request_id,
        "request_created_at": TIMESTAMP,
        "response_status": 200,
        "request_model": "alias",
        "response_model": "large",
        "prompt_tokens": 100,
        "prompt_cache_read_tokens": 900,
        "completion_tokens": 10,
        "reasoning_tokens": 80,
        "cache_reference_id": "00000000-0000-0000-0000-000000000000",
        **overrides,
    }


def build_portkey_row(call_id="p1", **overrides):
    return {
        "id": call_id,
        "trace_id": "t1",
        "created_at": TIMESTAMP,
        "ai_model": "large",
        "req_units": 400,
        "res_units": 100,
        "cost": 105,
        "response_status_code": 200,
        **overrides,
    }


def build_cloudflare_row(call_id="c1", **overrides):
    return {
        "id": call_id,
        "created_at": TIMESTAMP,
        "provider": "acme",
        "model": "large",
        "path": "chat/completions",
        "success": True,
        "cached": False,
        "tokens_in": 1000,
        "tokens_out": 100,
        **overrides,
    }


def test_helicone_page_has_disjoint_counts(import_tasks):
    row = build_helicone_row(request_properties={"Helicone-Session-Id": "s1", "team": "shop"})
    (task,) = import_tasks(json.dumps({"data": [row, row], "error": None}) + "\n")
    fields = ("input_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens")
    assert [task[field] for field in fields] == [1000, 900, 90, 80]
    assert (task["model"], task["requested_model"], task["conversation"]) == (
        "large",
        "alias",
        "s1",
    )
    assert task["metadata"]["team"] == "shop"
    assert "service_tier" not in task


def test_helicone_statuses_and_cache_hits(import_tasks):
    tasks = import_tasks(
        [
            build_helicone_row("h1", cache_reference_id="5b1e0000-0000-0000-0000-000000000000"),
            build_helicone_row("h2", response_status=429),
            build_helicone_row("h3", response_status=-2),
        ]
    )
    assert tasks.get_column("service_tier") == ["cached", None]
    assert tasks.get_column("error") == [None, "429"]
    assert tasks.warning_values["helicone_pending_requests_skipped"] == {"count": 1}


def test_portkey_cost_is_in_cents(import_tasks):
    (task,) = import_tasks([build_portkey_row()])
    assert (task["cost_usd"], task["input_tokens"], task["output_tokens"]) == (1.05, 400, 100)


def test_response_usage_replaces_gateway_counts(import_tasks):
    bodies = {"request": {"body": REQUEST}, "response": {"body": build_anthropic_message()}}
    tasks = import_tasks([build_portkey_row("p1", **bodies), build_portkey_row("p2")])
    assert tasks.get_column("input_tokens") == [1000, 400]
    assert tasks.get_column("id") == ["p1", "p2"]
    fields = ("cache_read_tokens", "requested_model", "params", "response")
    assert [tasks[0][field] for field in fields] == [600, "alias", {"temperature": 0.5}, "Hello"]


def test_portkey_fallback_is_one_task(import_tasks):
    failure = build_portkey_row("p1", response_status_code=503, req_units=None, res_units=None)
    fallback = build_portkey_row("p2", ai_model="small", created_at="2026-12-01T09:00:01Z")
    next_request = build_portkey_row("p3", created_at="2026-12-01T09:00:02Z")
    tasks = import_tasks([failure, fallback, next_request])
    assert tasks.get_column("model") == ["small", "large"]
    assert [attempt["model"] for attempt in tasks[0]["outcomes"]] == ["large"]


def test_cloudflare_page_and_csv_are_equivalent(import_tasks):
    rows = [
        build_cloudflare_row("c1", metadata='{"team": "shop"}'),
        build_cloudflare_row("c2", metadata="", cached=True),
        build_cloudflare_row("c3", metadata="", success=False, tokens_in=None, tokens_out=None),
        build_cloudflare_row("c4", metadata="", path="v1/embeddings", tokens_out=0),
    ]
    tasks = import_tasks(json.dumps({"success": True, "result": rows}) + "\n")
    assert tasks.get_column("service_tier") == [None, "cached", None, None]
    assert [bool(error) for error in tasks.get_column("error")] == [False, False, True, False]
    assert tasks.get_column("input_tokens") == [1000, 1000, 0, 1000]
    assert (tasks[0]["metadata"]["team"], tasks[3]["call_type"]) == ("shop", "embedding")
    assert import_tasks(format_csv(rows), name="log.csv") == tasks


def test_map_reads_source_column(import_tasks):
    (task,) = import_tasks([build_cloudflare_row(gateway="shop")], column_map={"agent": "gateway"})
    assert task["agent"] == "shop"


def test_unbilled_refusal_replaces_gateway_estimate(import_tasks):
    usage = {"input_tokens": 400, "output_tokens": 0}
    refusal = build_anthropic_message() | {"stop_reason": "refusal", "usage": usage}
    tasks = import_tasks([build_portkey_row("p1", response=refusal), build_portkey_row("p2")])
    assert [(task["cost_usd"], task.get("is_charged")) for task in tasks] == [
        (0, True),
        (1.05, None),
    ]


def test_home_made_log_with_ai_model_column_is_native(import_tasks):
    row = {"ai_model": "large", "input_tokens": 9, "cost": 2}
    assert import_tasks([row], column_map={"model": "ai_model"}).get_column("cost_usd") == [2]
