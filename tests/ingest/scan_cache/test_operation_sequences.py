"""After any sequence of file operations and commands, the cache does not change a result."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import routecli
from tests.ingest.scan_cache.helpers import wait_for_clock_tick

LOGS = Path("logs")
FILE_NAMES = ("a.jsonl", "b.jsonl", "c.jsonl")
PROMPTS = ("add seven", "write a poem", "七是质数吗")
COMMANDS = (
    {"policy": "small"},
    {"policy": {"rules": [{"match": {"contains": "seven"}, "route": "small"}]}},
    {"policy": {"rules": [{"match": {"regex": "po+em"}, "route": "middle"}]}},
    {"policy": {"rules": [{"match": {"metadata.team": "ads"}, "route": "small"}]}},
    {"policy": "small", "by": ["metadata.team", "metadata.note", "source"]},
    {"policy": "small", "where": "metadata.team=search"},
    {"policy": "small", "column_map": {"category": "team"}, "by": "category"},
    {"policy": "small", "task_by": "conversation"},
    {"policy": "small", "skip_bad_rows": True},
)


def format_line(index):
    """Return row `index` of a log. Rows differ in their keys, and one in five has no id."""
    row = {"model": "large", "input_tokens": 1000 + index, "output_tokens": 100}
    row |= {"prompt": PROMPTS[index % 3], "conversation": f"run-{index // 4}"}
    row |= {"id": index} if index % 5 else {}
    row |= {"team": ("ads", "search")[index % 2]} if index % 7 else {}
    row |= {"note": "a sentence of five words"} if index % 37 == 18 else {}
    return json.dumps(row, ensure_ascii=False).encode() + b"\n"


def format_lines(start, line_count):
    return b"".join(map(format_line, range(start, start + line_count)))


def edit_token_count(content, number):
    """Change one `output_tokens` of `content`, selected by `number`, without changing the size."""
    key = b'"output_tokens": '
    offset = content.find(key, len(content) * number // 100) + len(key)
    if offset < len(key) or offset == len(content):
        return content
    digit = b"2" if content[offset] == ord("1") else b"1"
    return content[:offset] + digit + content[offset + 1 :]


def add_file(path, number):
    path.write_bytes(format_lines(number, number % 20 + 1))


def delete_file(path, _number):
    path.unlink()


def append_lines(path, number):
    with path.open("ab") as file:
        file.write(format_lines(100 + number, number % 6 + 1))


def append_partial_line(path, _number):
    """Append the first half of a line, or the second half if the file ends with the first."""
    line = format_line(301)
    is_line_started = path.read_bytes().endswith(line[:40])
    with path.open("ab") as file:
        file.write(line[40:] if is_line_started else line[:40])


def edit_and_restore_mtime(path, number):
    status = path.stat()
    path.write_bytes(edit_token_count(path.read_bytes(), number))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def edit_and_append(path, number):
    edit_and_restore_mtime(path, number)
    append_lines(path, number)


def truncate_file(path, number):
    """Truncate `path` at any byte if `number` is odd, and at the end of a line if it is even."""
    size_bytes = path.stat().st_size * number // 100
    if number % 2 == 0:
        size_bytes = path.read_bytes().rfind(b"\n", 0, size_bytes) + 1
    os.truncate(path, size_bytes)


def replace_by_rename(path, number):
    replacement = Path(shutil.copy2(path, "replacement"))
    edit_and_restore_mtime(replacement, number)
    replacement.replace(path)


def copy_file(path, number):
    shutil.copy2(path, LOGS / f"copy-{number % 2}.jsonl")


def touch_file(path, _number):
    os.utime(path)


def flip_byte(path, number):
    if content := bytearray(path.read_bytes()):
        content[len(content) * number // 100] ^= 1
        path.write_bytes(content)


def empty_file(path, _number):
    path.write_bytes(b"")


def swap_with_sibling(path, number):
    siblings = sorted(path.parent.iterdir())
    sibling = siblings[number % len(siblings)]
    content = path.read_bytes()
    path.write_bytes(sibling.read_bytes())
    sibling.write_bytes(content)


LOG_OPERATIONS = (
    *(touch_file, append_lines, append_partial_line, edit_and_restore_mtime, edit_and_append),
    *(truncate_file, replace_by_rename, copy_file, add_file, delete_file),
)
CACHE_OPERATIONS = (flip_byte, truncate_file, swap_with_sibling, empty_file, delete_file)
NUMBERS = st.integers(0, 99)
STEPS = st.tuples(
    st.lists(
        st.tuples(st.sampled_from(LOG_OPERATIONS), st.sampled_from(FILE_NAMES), NUMBERS), max_size=3
    ),
    st.lists(st.tuples(st.sampled_from(CACHE_OPERATIONS), NUMBERS, NUMBERS), max_size=2),
    st.sampled_from(COMMANDS),
)


@pytest.fixture
def check_steps(models, small_splits, cache_directory, list_entries, monkeypatch):
    """Return a function that applies `steps`, and compares each result with an uncached one."""
    # A split's hash includes the head, which would otherwise be the whole of these small files.
    monkeypatch.setattr("routecli.ingest.file_preview._HEAD_BYTES", 200)

    def run_command(policy, **options):
        """Return the JSON report and the ledger, or the message of the error."""
        try:
            result = routecli.simulate(
                policy, LOGS, models=models, ledger="ledger.csv", workers=1, **options
            )
        except routecli.InputError as error:
            return str(error)
        return json.loads(result.render("json")), Path("ledger.csv").read_bytes()

    def apply_steps(steps, **cached_options):
        shutil.rmtree(cache_directory, ignore_errors=True)
        shutil.rmtree(LOGS, ignore_errors=True)
        LOGS.mkdir()
        for name, start, line_count in zip(FILE_NAMES, (0, 30, 33), (20, 3, 2), strict=True):
            (LOGS / name).write_bytes(format_lines(start, line_count))
        results = []
        for log_operations, cache_operations, command in steps:
            wait_for_clock_tick()
            for operation, name, number in log_operations:
                with suppress(FileNotFoundError):
                    operation(LOGS / name, number)
            for operation, entry_index, number in cache_operations:
                if entries := sorted(list_entries(), key=os.path.getsize):
                    operation(entries[entry_index % len(entries)], number)
            results.append(run_command(**command, **cached_options))
            assert results[-1] == run_command(**command, no_cache=True)
        return results

    return apply_steps


@settings(
    max_examples=8,
    deadline=None,
    phases=[Phase.reuse, Phase.generate],  # Shrinking a failure would take minutes.
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(STEPS, min_size=2, max_size=5))
def test_random_steps_match_uncached_results(check_steps, steps):
    check_steps(steps)


def test_every_command_matches_with_warm_cache(check_steps):
    results = check_steps([([], [], command) for command in COMMANDS])
    assert [result for result in results if isinstance(result, str)] == []


def test_every_log_operation_matches(check_steps):
    steps = [([(operation, "a.jsonl", 50)], [], COMMANDS[-1]) for operation in LOG_OPERATIONS]
    check_steps(steps)


def test_cluster_matches_with_empty_warm_stale_and_corrupt_cache(check_steps, tmp_path):
    distributed = pytest.importorskip("distributed")
    steps = [
        ([], [], COMMANDS[0]),
        ([], [], COMMANDS[0]),
        ([], [], COMMANDS[1]),
        ([(edit_and_append, "a.jsonl", 50)], [], COMMANDS[3]),
        ([], [(flip_byte, 2, 50), (empty_file, 3, 0)], COMMANDS[4]),
    ]
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        local_directory=str(tmp_path / "dask"),
        silence_logs=50,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        results = check_steps(steps, scheduler=cluster.scheduler_address)
    assert not any(isinstance(result, str) for result in results)
