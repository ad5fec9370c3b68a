"""The `openai-usage` format."""

import json

import pytest

from tests.ingest.formats.builders import format_csv

MODEL_PRICES = {
    "input_usd_per_mtok": 1.25,
    "cache_read_usd_per_mtok": 0.125,
    "output_usd_per_mtok": 10,
    "tier_multipliers": {"batch": 0.5, "flex": 0.5},
}
ACTIVE_DAY = {"start_time": 1796083200, "end_time": 1796169600}
EMPTY_DAY = {"start_time": 1795996800, "end_time": 1796083200}
GROUP_TOTALS = [
    {
        "model": "large",
        "num_model_requests": request_count,
        "batch": is_batch,
        "service_tier": service_tier,
        "input_tokens": 2_000_000,
        "input_cached_tokens": 1_000_000,
        "output_tokens": 100_000,
    }
    for request_count, is_batch, service_tier in [
        (1, False, "default"),
        (40, True, "default"),
        (40, False, "flex-tier"),
        (40, False, "incentivized-tier"),
    ]
]
USAGE_CSV = format_csv([*(ACTIVE_DAY | totals for totals in GROUP_TOTALS), EMPTY_DAY])
BUCKETS = [
    {"object": "bucket", **EMPTY_DAY, "results": []},
    {"object": "bucket", **ACTIVE_DAY, "results": GROUP_TOTALS},
]
USAGE_PAGE = json.dumps({"object": "page", "data": BUCKETS})


@pytest.mark.parametrize("text", [USAGE_CSV, USAGE_PAGE], ids=["csv", "api"])
def test_totals_are_deduplicated_and_billed_by_tier(
    write_file, import_tasks, simulate_report, text
):
    paths = [write_file("first", text), write_file("second", text)]
    tasks = import_tasks(*paths)
    assert tasks.get_column("is_total") == [True] * 4
    assert tasks.get_column("requests")[1:] == [40] * 3
    prices = write_file("prices.yaml", {"models": {"large": MODEL_PRICES}})
    report = simulate_report(paths, "large", models=prices)
    # Each group is $1.25 of input, $0.125 of cache reads and $1 of output at the standard rate.
    assert report["recorded"]["cost_usd"] == pytest.approx(2.375 * (1 + 0.5 + 0.5 + 0))


def test_export_without_batch_grouping_warns(import_tasks):
    ungrouped_csv = format_csv([ACTIVE_DAY | GROUP_TOTALS[0] | {"batch": None}])
    assert "openai_usage_not_grouped_by_batch" in import_tasks(ungrouped_csv).warning_values
    assert import_tasks(USAGE_CSV).warning_values == {}


def test_localized_batch_flag_is_rejected(get_input_error):
    assert "batch 'WAHR' is not" in get_input_error(USAGE_CSV.replace("True", "WAHR"))
