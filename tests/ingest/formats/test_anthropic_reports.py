"""The `anthropic-usage`, `anthropic-cost` and `anthropic-usage-api` formats."""

import json

import pytest

USAGE_HEADER = (
    "usage_date_utc,model_version,workspace,usage_type,context_window,usage_input_tokens_no_cache,"
    "usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,"
    "usage_input_tokens_cache_read,usage_output_tokens,web_search_count,speed\n"
)
COST_HEADER = "usage_date_utc,model,workspace,token_type,cost_usd,cost_type\n"


def format_usage_row(day=1, usage_type="standard", band="≤ 200k", speed=""):
    return f"2026-12-0{day},large,Shop,{usage_type},{band},100,20,3,4000,50,2,{speed}\n"


def build_usage_page(*results):
    empty_bucket = {"starting_at": "2026-11-30T00:00:00Z", "ending_at": "2026-12-01", "results": []}
    bucket = {"starting_at": "2026-12-01T00:00:00Z", "ending_at": "2026-12-02", "results": results}
    return json.dumps({"data": [empty_bucket, bucket], "has_more": False, "next_page": None})


def test_disjoint_input_columns_are_added(import_tasks):
    (task,) = import_tasks(USAGE_HEADER + format_usage_row())
    fields = ("input_tokens", "cache_write_tokens", "cache_write_1h_tokens", "cache_read_tokens")
    assert [task[field] for field in fields] == [4123, 23, 3, 4000]
    assert (task["output_tokens"], task["web_searches"], task["is_total"]) == (50, 2, True)
    assert task["metadata"] == {"workspace": "Shop"}


def test_tier_and_context_band_are_read(import_tasks):
    rows = [
        format_usage_row(1, usage_type="batch"),
        format_usage_row(2, speed="fast"),
        format_usage_row(3, band="> 200k"),
    ]
    tasks = import_tasks(USAGE_HEADER + "".join(rows))
    assert tasks.get_column("service_tier")[:2] == ["batch", "fast"]
    assert tasks.get_column("context_tokens") == [None, None, 200_001]


def test_equal_rows_are_merged_only_across_files(write_file, import_tasks):
    first_path = write_file("a.csv", USAGE_HEADER + format_usage_row(1) * 2)
    second_path = write_file("b.csv", USAGE_HEADER + format_usage_row(1) * 2 + format_usage_row(2))
    assert len(import_tasks(first_path, second_path)) == 3


@pytest.mark.parametrize(
    ("display_name", "expected_model"),
    [
        ("Claude Sonnet 4.5", "claude-sonnet-4-5"),
        ("Claude Opus 4", "claude-opus-4"),
        ("Claude Haiku 3.5", "claude-3-5-haiku"),
        ("--", None),
    ],
)
def test_cost_export_has_charged_amounts(import_tasks, display_name, expected_model):
    rows = [f"2026-12-01,{display_name},Shop,output,{cost},token\n" for cost in (0.25, 0.25, 0.0)]
    tasks = import_tasks(COST_HEADER + "".join(rows))
    assert tasks.get_column("cost_usd") == [0.25, 0.25]
    assert tasks.get_column("is_charged") == [True, True]
    assert tasks[0].get("model") == expected_model


def test_cost_rows_are_skipped_on_days_with_usage(write_file, import_tasks):
    cost_rows = (
        "2026-12-01,Claude Haiku 4.5,Shop,output,1.00,token\n"
        "2026-12-01,--,Shop,--,2.00,code_execution\n"
        "2026-12-02,Claude Haiku 4.5,Shop,output,4.00,token\n"
    )
    tasks = import_tasks(
        write_file("usage.csv", USAGE_HEADER + format_usage_row(1)),
        write_file("cost.csv", COST_HEADER + cost_rows),
    )
    assert sorted(cost or 0 for cost in tasks.get_column("cost_usd")) == [0, 2, 4]
    expected_values = {"format": "anthropic-cost", "cost_usd": 1, "count": 1}
    assert tasks.warning_values["overlapping_report_skipped"] == expected_values


def test_usage_api_results_are_flattened(import_tasks):
    result = {
        "model": "large",
        "workspace_id": "w1",
        "service_tier": "batch",
        "context_window": "200k-1M",
        "uncached_input_tokens": 100,
        "cache_read_input_tokens": 4000,
        "cache_creation": {"ephemeral_5m_input_tokens": 20, "ephemeral_1h_input_tokens": 3},
        "output_tokens": 50,
        "server_tool_use": {"web_search_requests": 2},
    }
    tasks = import_tasks(build_usage_page(result, result | {"workspace_id": "w2"}) + "\n")
    fields = ("input_tokens", "cache_write_1h_tokens", "web_searches", "context_tokens")
    assert [[task[field] for field in fields] for task in tasks] == [[4123, 3, 2, 200_001]] * 2
    assert tasks.get_column("service_tier") == ["batch", "batch"]


def test_later_download_of_bucket_replaces_earlier(write_file, import_tasks):
    def write_page(name, count):
        result = {"model": "large", "uncached_input_tokens": count, "output_tokens": count}
        return write_file(name, build_usage_page(result))

    tasks = import_tasks(write_page("a.json", 10), write_page("b.json", 30))
    assert tasks.get_column("input_tokens") == [30]
