"""The `langfuse` format."""

import json

import pytest


def build_observation(name, usage, **overrides):
    return {
        "id": name,
        "traceId": "t1",
        "type": "GENERATION",
        "name": name,
        "parentObservationId": None,
        "startTime": "2026-12-01T09:00:00Z",
        "endTime": "2026-12-01T09:00:02Z",
        "latency": 2,
        "model": "large",
        "usageDetails": usage,
        "input": json.dumps([{"role": "user", "content": "Hi"}]),
        **overrides,
    }


def test_only_generations_of_trace_are_billed(import_tasks):
    usage = {"input": 9, "output": 9}
    observations = [
        build_observation("planner", usage, type="AGENT"),
        build_observation("g", usage, parentObservationId="planner"),
    ]
    trace = {"trace": {"id": "t1", "sessionId": "c1"}, "observations": observations}
    (task,) = import_tasks([trace])
    assert (task["agent"], task["conversation"]) == ("planner", "c1")
    assert (task["prompt"], task["latency_ms"]) == ("Hi", 2000)


USAGE_BY_CONVENTION = {
    "disjoint_without_total": {
        "input": 400,
        "input_cached_tokens": 600,
        "output": 30,
        "output_reasoning_tokens": 70,
    },
    "disjoint": {
        "input": 400,
        "input_cache_read": 600,
        "output": 30,
        "output_reasoning": 70,
        "total": 1100,
    },
    "inclusive": {
        "input": 1000,
        "input_cache_read": 600,
        "output": 100,
        "output_reasoning": 70,
        "total": 1100,
    },
    "only_cache_excluded": {
        "input": 400,
        "cache_read_input_tokens": 600,
        "output": 100,
        "reasoning": 70,
        "total": 1100,
    },
}


@pytest.mark.parametrize("convention", USAGE_BY_CONVENTION)
def test_counting_convention_is_inferred_from_total(import_tasks, convention):
    (task,) = import_tasks([build_observation("g", USAGE_BY_CONVENTION[convention])])
    fields = ("input_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens")
    assert [task[field] for field in fields] == [1000, 600, 100, 70]


def test_gemini_usage_keys_are_recognized(import_tasks):
    usage = {
        "prompt_token_count": 9,
        "candidates_token_count": 3,
        "thoughts_token_count": 4,
        "total_token_count": 16,
    }
    assert import_tasks([build_observation("g", usage)]).get_column("output_tokens") == [7]


def test_usage_with_only_total_is_billed_at_logged_cost(simulate_report, write_file):
    observation = build_observation("g", {"total": 110}, input=None, totalCost=0.5)
    report = simulate_report(write_file("log.jsonl", [observation]))
    assert report["recorded"]["cost_usd"] == 0.5


def test_langchain_tool_messages_are_parsed_as_tool_definitions(import_tasks):
    tool = {"type": "function", "function": {"name": "f"}}
    messages = [{"role": "user", "content": "Hi"}, {"role": "tool", "content": tool}]
    (task,) = import_tasks([build_observation("g", {"input": 9}, input=messages)])
    assert (task["tools"], task["prompt"], task.get("messages")) == ([tool], "Hi", None)


def test_blob_export_csv_is_parsed(import_tasks):
    (task,) = import_tasks(
        "id,trace_id,type,start_time,provided_model_name,usage_details,total_cost,session_id\n"
        'g,t1,GENERATION,2026-12-01 09:00:00.000000,large,"{""input"":9,""output"":2}",0.5,c1\n'
        "s,t1,SPAN,2026-12-01 09:00:00.000000,,{},,c1\n"
    )
    assert (task["model"], task["input_tokens"], task["cost_usd"]) == ("large", 9, 0.5)
