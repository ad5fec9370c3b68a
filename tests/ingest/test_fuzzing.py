"""Importing a corrupted log gives tasks or an `InputError`. `FUZZ_ROUNDS` sets the round count."""

import copy
import json
import os
import random
from codecs import BOM_UTF8
from contextlib import suppress

import pytest

import routecli
from benchmarks import logs
from benchmarks.readers import LOGS

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 12))
FUZZ_VALUES = [
    *(None, True, 0, -1, 1.5, 1e308, 10**30, "", " ", "x", "1,5", "\ud83d", "\0", "{", "[1]"),
    *("2026-13-45", "9" * 400, [], [None], [[]], [{}], ["x"], {}, {"type": {}}, {"": [1]}),
]
FUZZ_BYTES = [b"", b'"', b",", b"\n", b"\r", b"\0", b"\xff", b"}", b"[", b";", BOM_UTF8, b"\\"]
# The generated logs have many such keys, which no reader uses.
UNREAD_KEY_PREFIXES = ("price_", "user_api")


def generate_nested_native_rows(call):
    """Yield a native row for `call` that also has the optional nested fields."""
    outcome = {"model": "small", "score": 1, "response": "a", "usage": {"prompt_tokens": 5}}
    yield next(logs.iter_native_rows(call)) | {
        "conversation": "c",
        "metadata": {"a": {"b": 1}},
        "tools": [{"name": "f"}],
        "leaf": True,
        "messages": call.messages,
        "outcomes": [outcome],
        "depends_on": [],
        "error": None,
    }


def generate_claude_code_rows(call):
    message = {"id": call.id, "model": "large", "content": [{"type": "text", "text": "a"}]}
    usage = {"input_tokens": 5, "output_tokens": 1, "iterations": [{"type": "compaction"}]}
    for row_type in ("user", "assistant", "assistant"):
        yield {"type": row_type, "sessionId": "s", "message": message | {"usage": dict(usage)}}


ROW_GENERATORS = LOGS | {
    "native.jsonl": generate_nested_native_rows,
    "claude-code.jsonl": generate_claude_code_rows,
}


def iter_json_entries(container):
    """Yield (container, key or index) for every value nested in `container`."""
    keys = range(len(container)) if isinstance(container, list) else container
    for key in keys:
        yield container, key
        if isinstance(container[key], list | dict):
            yield from iter_json_entries(container[key])


def mutate_json_values(data, rng):
    """Delete or replace up to three values in the JSON Lines `data`."""
    rows = [json.loads(line) for line in data.splitlines()]
    for _ in range(rng.randint(1, 3)):
        entries = [
            (container, key)
            for container, key in iter_json_entries(rows)
            if not str(key).startswith(UNREAD_KEY_PREFIXES)
        ]
        container, key = rng.choice(entries)
        if rng.random() < 0.2 and container is not rows:
            del container[key]
        else:
            container[key] = copy.deepcopy(rng.choice(FUZZ_VALUES))
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def mutate_bytes(data, rng):
    """Insert or replace bytes at up to three offsets of `data`."""
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(data))
        inserted_bytes = rng.choice(FUZZ_BYTES)
        deleted_count = rng.choice([0, 1, 30])
        data = data[:offset] + inserted_bytes + data[offset + deleted_count :]
    return data


def assert_imports_or_raises_input_error(path, rng):
    output_name = rng.choice(["out.jsonl", "out.parquet"])
    with suppress(routecli.InputError):
        assert routecli.import_logs(path, output_name, skip_bad_rows=rng.random() < 0.6).tasks > 0


@pytest.mark.parametrize("file_name", ROW_GENERATORS)
def test_corrupted_log_does_not_crash(write_file, file_name):
    path = write_file(file_name, "")
    logs.write_log(path, ROW_GENERATORS[file_name], call_count=2, request_chars=20)
    assert routecli.import_logs(path, "out.jsonl").tasks == 2
    data = path.read_bytes()
    for seed in range(ROUND_COUNT):
        rng = random.Random(f"{file_name} {seed}")
        mutate = mutate_bytes if file_name.endswith(".csv") or seed % 4 == 0 else mutate_json_values
        path.write_bytes(mutate(data, rng))
        assert_imports_or_raises_input_error(path, rng)


def test_corrupted_parquet_file_does_not_crash(write_file):
    log_path = write_file("log.jsonl", "")
    logs.write_log(log_path, generate_nested_native_rows, call_count=2, request_chars=20)
    parquet_path = write_file("log.parquet", "")
    routecli.import_logs(log_path, parquet_path)
    data = parquet_path.read_bytes()
    for seed in range(ROUND_COUNT):
        rng = random.Random(seed)
        offset = rng.randrange(len(data))
        parquet_path.write_bytes(data[:offset] + rng.randbytes(1) + data[offset + 1 :])
        assert_imports_or_raises_input_error(parquet_path, rng)
