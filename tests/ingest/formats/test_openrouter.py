"""The `openrouter` format."""

import json

from tests.ingest.formats.builders import CHAT_USAGE


def test_activity_csv_is_parsed(import_tasks):
    tasks = import_tasks(
        "generation_id,created_at,cost_total,cost_cache,byok_usage_inference,tokens_prompt,"
        "tokens_completion,tokens_reasoning,tokens_cached,model_permaslug,variant,app_name\n"
        "gen-1,2026-12-01 09:00:00.5,0.02,-0.01,,1000,100,103,600,acme/large,standard,Shop\n"
        "gen-2,2026-12-01 09:00:01,0.001,,0.02,1000,,,,acme/large,standard,\n"
        "gen-3,2026-12-01 09:00:02,,,,1000,100,,,acme/large,free,\n"
    )
    assert tasks.get_column("cost_usd") == [0.02, 0.021, 0]
    assert tasks.get_column("output_tokens") == [100, 0, 100]
    assert tasks.get_column("service_tier") == [None, None, "free"]
    assert (tasks[0]["reasoning_tokens"], tasks[0]["metadata"]) == (100, {"app": "Shop"})


def test_space_after_delimiter_is_stripped(import_tasks):
    text = "generation_id, model_permaslug, tokens_prompt, variant\ng, acme/large, 9, free\n"
    assert import_tasks(text).get_column("service_tier") == ["free"]


def test_overlapping_daily_totals_are_deduplicated(write_file, import_tasks):
    daily_total = {
        "date": "2026-12-01",
        "model_permaslug": "acme/m",
        "endpoint_id": "e1",
        "requests": 5,
        "usage": 0.5,
        "byok_usage_inference": 0.25,
        "cached_tokens": 600,
        **CHAT_USAGE,
    }
    page = json.dumps({"data": [daily_total]})
    (task,) = import_tasks(write_file("a.json", page), write_file("b.json", page))
    fields = ("model", "requests", "input_tokens", "cache_read_tokens", "cost_usd", "is_total")
    assert [task[field] for field in fields] == ["acme/m", 5, 1000, 600, 0.75, True]
    assert task["timestamp"].startswith("2026-12-01")
