"""The `litellm` format."""

import json

import pytest

from tests.ingest.formats.builders import CHAT_USAGE, build_chat_completion, format_csv


def build_spend_log(request_id, **overrides):
    usage = CHAT_USAGE | {
        "prompt_tokens_details": {"cached_tokens": 600},
        "cache_read_input_tokens": 600,
    }
    return {
        "request_id": request_id,
        "call_type": "acompletion",
        "spend": 0.0172,
        "cache_hit": "None",
        "status": "success",
        "startTime": "2026-12-01 09:00:00.000000",
        "endTime": "2026-12-01 09:00:01.500000",
        "model": "large",
        **CHAT_USAGE,
        "metadata": json.dumps({"usage_object": usage, "user_api_key_team_alias": "search"}),
        "request_tags": '["beta", "env:prod"]',
        "messages": "{}",
        "proxy_server_request": json.dumps({"messages": [{"role": "user", "content": "Hi"}]}),
        **overrides,
    }


def format_decimal_comma_csv(rows):
    text = format_csv([row | {"spend": "0,0172"} for row in rows], delimiter=";")
    return text.replace("startTime", "Start Time")


def format_api_page(rows):
    return json.dumps({"data": rows, "total": len(rows)}) + "\n"


@pytest.mark.parametrize("serialize", [list, format_csv, format_decimal_comma_csv, format_api_page])
def test_spend_logs_are_read_from_any_container(import_tasks, serialize):
    rows = [
        build_spend_log("a"),
        build_spend_log("b", cache_hit="True"),
        build_spend_log("c", status="failure", metadata="{}", prompt_tokens=0, completion_tokens=0),
    ]
    succeeded, cached, failed = import_tasks(serialize(rows))
    assert (succeeded["input_tokens"], succeeded["cache_read_tokens"]) == (1000, 600)
    assert (succeeded["timestamp"], succeeded["latency_ms"]) == ("2026-12-01T09:00:00Z", 1500)
    assert (succeeded["prompt"], succeeded["cost_usd"]) == ("Hi", 0.0172)
    expected_metadata = {"team": "search", "env": "prod", "tag.beta": "true"}
    assert succeeded["metadata"].items() >= expected_metadata.items()
    assert cached["service_tier"] == "cached"
    assert failed["error"] == "error"


def test_gateway_and_provider_logs_of_one_call_are_deduplicated(write_file, import_tasks):
    completion = build_chat_completion()
    gateway_log = write_file("a.jsonl", [build_spend_log(completion["id"])])
    provider_log = write_file("b.jsonl", [completion])
    assert import_tasks(provider_log, gateway_log).get_column("cache_read_tokens") == [600]


def test_column_map_reads_format_specific_column(import_tasks):
    tasks = import_tasks([build_spend_log("a", api_base="eu")], column_map={"category": "api_base"})
    assert tasks.get_column("category") == ["eu"]


def test_redacted_messages_yield_no_prompt(import_tasks):
    messages = [{"role": "user", "content": "redacted-by-litellm"}]
    assert import_tasks([build_spend_log("a", messages=messages)]).get_column("prompt") == [None]


def test_csv_total_row_is_skipped(import_tasks):
    row = build_spend_log("a")
    total_row = dict.fromkeys(row) | {"request_id": "Total", "spend": 0.0172, **CHAT_USAGE}
    assert import_tasks(format_csv([row, total_row])).get_column("id") == ["a"]


def test_short_id_is_deduplicated_by_start_time(import_tasks):
    first = build_spend_log(None, id="chatcmpl-7", startTime=1796115600)
    second = build_spend_log(None, id="chatcmpl-7", startTime=1796115609)
    assert len(import_tasks([first, second, first])) == 2


def test_non_model_rows_are_skipped_with_warning(import_tasks):
    zero_usage = {"prompt_tokens": 0, "completion_tokens": "-", "spend": 0, "metadata": "{}"}
    tool_call = build_spend_log("b", call_type="call_mcp_tool", model="MCP: search", **zero_usage)
    rejected_request = build_spend_log("c", model="", status="failure", **zero_usage)
    tasks = import_tasks([build_spend_log("a"), tool_call, rejected_request])
    assert tasks.get_column("id") == ["a"]
    assert tasks.warning_values["litellm_non_model_rows_skipped"] == {"count": 2}


def test_cache_writes_are_added_to_legacy_prompt_tokens(import_tasks):
    usage_details = {
        "prompt_tokens_details": {"cached_tokens": 900},
        "cache_read_input_tokens": 900,
        "cache_creation_input_tokens": 500,
    }
    metadata = json.dumps({"additional_usage_values": usage_details})
    (task,) = import_tasks(format_csv([build_spend_log("a", metadata=metadata)]))
    assert (task["input_tokens"], task["cache_write_tokens"]) == (1500, 500)


def test_malformed_metadata_is_rejected(get_input_error):
    truncated_metadata = build_spend_log("a")["metadata"][:60]
    message = get_input_error(format_csv([build_spend_log("a", metadata=truncated_metadata)]))
    assert message.startswith("log.jsonl:2: ")
    assert "metadata" in message
    assert truncated_metadata in message
