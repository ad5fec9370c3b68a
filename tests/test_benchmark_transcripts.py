"""The generated transcripts of the benchmarks, against the real ones that they imitate."""

import json
from collections import Counter

import pytest

import routecli
from benchmarks.transcript_logs import CALLS_PER_SESSION, write_session

SESSION_COUNT = 200


@pytest.fixture(scope="module")
def generated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("transcripts")
    for session_index in range(SESSION_COUNT):
        write_session(directory, session_index)
    return directory


@pytest.fixture
def real_directory(shared):
    return shared / "logs" / "claude-code"


def iter_lines(directory):
    for path in directory.rglob("*.jsonl"):
        yield from path.read_bytes().splitlines(keepends=True)


def classify_row(row):
    """Return the type of `row`, with tool results as a type of their own."""
    return "tool_result" if "sourceToolAssistantUUID" in row else row["type"]


def measure_shares(directory, get_weight):
    """Return each row type's share of the total of `get_weight(line)` under `directory`."""
    weights = Counter()
    for line in iter_lines(directory):
        weights[classify_row(json.loads(line))] += get_weight(line)
    return {row_type: weight / weights.total() for row_type, weight in weights.items()}


def measure_mean_file_bytes(directory, pattern):
    sizes = [path.stat().st_size for path in directory.rglob(pattern)]
    return sum(sizes) / len(sizes)


def collect_assistant_layouts(directory):
    """Return the key orders of the assistant rows, and of their messages and usage objects."""
    layouts = set()
    for row in map(json.loads, iter_lines(directory)):
        if row["type"] == "assistant":
            row.pop("slug", None)  # A real session has none in its first rows.
            layouts.add((tuple(row), tuple(row["message"]), tuple(row["message"]["usage"])))
    return layouts


def test_row_shares_match_real_transcripts(generated_directory, real_directory):
    expected_shares = measure_shares(real_directory, lambda line: 1)
    assert measure_shares(generated_directory, lambda line: 1) == pytest.approx(expected_shares)


def test_byte_shares_match_real_transcripts(generated_directory, real_directory):
    expected_shares = measure_shares(real_directory, len)
    assert measure_shares(generated_directory, len) == pytest.approx(expected_shares, rel=0.05)


@pytest.mark.parametrize("pattern", ["projects/*/*.jsonl", "agent-a??????.*", "*acompact*"])
def test_file_sizes_match_real_transcripts(generated_directory, real_directory, pattern):
    expected_bytes = measure_mean_file_bytes(real_directory, pattern)
    actual_bytes = measure_mean_file_bytes(generated_directory, pattern)
    assert actual_bytes == pytest.approx(expected_bytes, rel=0.05)


def test_assistant_key_order_matches_real_transcripts(generated_directory, real_directory):
    expected_layouts = collect_assistant_layouts(real_directory)
    assert collect_assistant_layouts(generated_directory) == expected_layouts


def test_real_transcripts_have_the_calls_of_one_session(real_directory):
    rows = map(json.loads, iter_lines(real_directory))
    message_ids = {row["message"]["id"] for row in rows if row["type"] == "assistant"}
    assert len(message_ids) == CALLS_PER_SESSION


def test_every_generated_call_is_read_once(generated_directory):
    recorded = routecli.simulate("recorded", generated_directory).figures.recorded
    assert recorded.calls == SESSION_COUNT * CALLS_PER_SESSION
