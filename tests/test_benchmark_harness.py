"""The scan cache that each benchmark run sees, and the readers that the benchmarks cover."""

import pytest

import routecli
from benchmarks import processes
from benchmarks.harness import build_python_command
from benchmarks.logs import MODEL
from benchmarks.processes import measure_alternately, warm_cache
from benchmarks.readers import READER_INPUTS
from routecli.ingest.formats.registry import LOG_FORMATS

# Appends the name in its second argument and its cache's entry count to a file, and adds an entry.
RECORD_RUN_SCRIPT = """
import os, sys
cache_directory = os.environ["ROUTECLI_CACHE_DIR"]
entry_count = len(os.listdir(cache_directory))
with open(sys.argv[1], "a") as file:
    print(f"{sys.argv[2]}:{entry_count}", file=file)
os.mkdir(os.path.join(cache_directory, str(entry_count)))
"""


def test_runs_alternate_and_start_from_the_same_cache(tmp_path, monkeypatch):
    user_cache = tmp_path / "user-cache"
    user_cache.mkdir()
    monkeypatch.setenv("ROUTECLI_CACHE_DIR", str(user_cache))
    run_log = tmp_path / "runs.txt"
    first = build_python_command("-c", RECORD_RUN_SCRIPT, str(run_log), "first")
    other = build_python_command("-c", RECORD_RUN_SCRIPT, str(run_log), "repeated")
    with warm_cache(other) as repeated:
        run_log.unlink()
        measure_alternately(first, repeated, repeats=2)
    assert run_log.read_text().split() == ["first:0", *["first:0", "repeated:1"] * 2]
    assert list(user_cache.iterdir()) == []


def test_a_run_waits_until_its_input_can_be_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "MIN_INPUT_AGE_S", 0.5)
    log = tmp_path / "log.jsonl"
    log.touch()
    script = "import os, sys, time; print(time.time() - os.stat(sys.argv[1]).st_ctime)"
    [run] = measure_alternately(build_python_command("-c", script, log), repeats=0)
    assert run.parse_json() >= 0.5


def test_every_format_has_a_reader_benchmark():
    assert {item.format_name for item in READER_INPUTS.values()} == set(LOG_FORMATS)


@pytest.mark.parametrize("file_name", READER_INPUTS)
def test_benchmark_log_is_detected_as_its_format(file_name, tmp_path):
    reader_input = READER_INPUTS[file_name]
    log = tmp_path / file_name
    reader_input.write_log(log, 8, 100)
    formats = routecli.simulate(MODEL, log).figures.workload.formats
    assert list(formats) == [reader_input.format_name]
