import pytest

from tests.analysis.builders import build_dated_tasks


def test_cache_saving_is_net_of_write_surcharge(report_spend):
    tasks = build_dated_tasks(12, 1, cache_write_tokens=1000)
    tasks += build_dated_tasks(12, 3, cache_read_tokens=1000)
    cache = report_spend(tasks).spending.cache
    assert (cache.hit_rate, cache.saved_usd) == pytest.approx((0.75, 3 * 0.018 - 0.005))


def test_cache_summary_is_none_without_cache_usage(report_spend):
    assert report_spend(build_dated_tasks(12, 1)).spending.cache is None


def test_costliest_conversations_include_prompts_only_with_show_prompts(report_spend):
    tasks = []
    for turn_count in range(1, 13):
        for turn in range(turn_count):
            tasks += build_dated_tasks(
                12, 1, day=turn + 1, conversation=f"c{turn_count}", prompt=f"turn {turn}"
            )
    conversations = report_spend(tasks + build_dated_tasks(12, 20)).spending.conversations
    expected_names = [f"c{turn_count}" for turn_count in range(12, 2, -1)]
    assert [conversation.name for conversation in conversations] == expected_names
    assert conversations[0].cost_usd == pytest.approx(12 * 0.028)
    assert conversations[0].prompt is None
    assert report_spend(tasks, show_prompts=True).spending.conversations[0].prompt == "turn 0"
