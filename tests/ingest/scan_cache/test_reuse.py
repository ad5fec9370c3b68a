"""A scan reads only what the cache lacks, and nothing that has changed comes from the cache."""

import builtins
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from benchmarks.readers import READER_INPUTS
from routecli import InputError
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.sources.user_models import ModelSpec
from routecli.ingest.file_stamps import compute_file_stamp
from routecli.workload.features import PromptFeature, ScanRequirements
from tests.ingest.scan_cache.helpers import build_rows, convert_workload, wait_for_clock_tick

COMPUTED_FEATURES = []


@dataclass(frozen=True)
class ConstantFeature(PromptFeature):
    """A feature that appends its `value` to `COMPUTED_FEATURES` whenever it is computed."""

    value: float

    def compute_values(self, prompts):
        COMPUTED_FEATURES.append(self.value)
        return np.full(len(prompts), self.value)


class IdentityFeature(PromptFeature):
    """A feature that equals no other instance, like that of a learned router."""

    def compute_values(self, prompts):
        return np.ones(len(prompts))


def require_features(*features):
    return ScanRequirements(frozenset(features))


def test_unchanged_files_are_not_opened(write_file, run_scan, small_splits, monkeypatch):
    write_file("logs/small.jsonl", build_rows(2))
    write_file("logs/large.jsonl", build_rows(50, start=2))
    opened_names = set()
    open_file = builtins.open

    def record_open(path, *arguments, **options):
        opened_names.add(os.path.basename(str(path)))
        return open_file(path, *arguments, **options)

    run_scan("logs")
    write_file("logs/new.jsonl", build_rows(1, start=52))
    monkeypatch.setattr(builtins, "open", record_open)
    assert len(run_scan("logs").workload.tasks) == 53
    assert {name for name in opened_names if name.endswith(".jsonl")} == {"new.jsonl"}


def test_only_appended_splits_are_parsed(write_file, run_scan, small_splits):
    path = write_file("log.jsonl", build_rows(1000))
    original_bytes = run_scan(path).parsed_bytes
    write_file("log.jsonl", build_rows(1010))
    appended_bytes = path.stat().st_size - original_bytes
    scan = run_scan(path)
    assert len(scan.workload.tasks) == 1010
    # The last split, which is at most an eighth of the file, is parsed again.
    assert appended_bytes <= scan.parsed_bytes <= appended_bytes + original_bytes // 8
    assert run_scan(path).parsed_bytes == 0


def test_new_feature_is_the_only_one_computed(write_file, run_scan):
    path = write_file("log.jsonl", build_rows(2, prompt="hello"))
    first, second = ConstantFeature(1.0), ConstantFeature(2.0)
    run_scan(path, requirements=require_features(first))
    COMPUTED_FEATURES.clear()
    features = run_scan(path, requirements=require_features(first, second)).workload.tasks.features
    assert COMPUTED_FEATURES == [2.0]
    assert (features[first].tolist(), features[second].tolist()) == ([1, 1], [2, 2])
    assert run_scan(path, requirements=require_features(second)).parsed_bytes == 0


def test_new_feature_for_cached_file_without_rows(write_file, run_scan):
    write_file("logs/empty.jsonl", "")
    write_file("logs/log.jsonl", build_rows(1))
    run_scan("logs")
    write_file("logs/log.jsonl", build_rows(2))
    feature = ConstantFeature(1.0)
    workload = run_scan("logs", requirements=require_features(feature)).workload
    assert workload.tasks.features[feature].tolist() == [1, 1]


def test_rare_key_survives_scans_of_all_metadata(write_file, run_scan):
    rows = [row | {f"key{index}": "a"} for index, row in enumerate(build_rows(300))]
    path = write_file("log.jsonl", rows)
    named_key = ScanRequirements(metadata_fields=frozenset({"metadata.key7"}))
    all_metadata = ScanRequirements(include_all_metadata=True)
    for plan in (named_key, all_metadata, named_key, named_key | all_metadata, all_metadata):
        expected = convert_workload(run_scan(path, requirements=plan, use_cache=False).workload)
        assert convert_workload(run_scan(path, requirements=plan).workload) == expected


def test_unequal_features_with_equal_parameters_each_get_a_column(write_file, run_scan):
    path = write_file("log.jsonl", build_rows(1, prompt="hello"))
    features = {IdentityFeature(), IdentityFeature()}
    for _ in range(2):
        scan = run_scan(path, requirements=require_features(*features))
        assert set(scan.workload.tasks.features) == features


def test_user_tokenizer_is_part_of_the_key(write_file, run_scan):
    path = write_file(
        "log.jsonl", [{"model": "gpt-4o", "input_tokens": 5, "response": "七是质数吗"}]
    )
    catalog = ModelCatalog()
    catalog.add_models({"gpt-4o": ModelSpec(tokenizer="cl100k")})
    token_counts = [
        run_scan(path, **options).workload.outcomes.output_tokens.tolist()
        for options in ({}, {"catalog": catalog}, {"catalog": catalog, "use_cache": False})
    ]
    assert token_counts[0] != token_counts[1] == token_counts[2]


def test_column_map_is_part_of_the_key(write_file, run_scan):
    path = write_file("log.jsonl", build_rows(1, billed=7))
    assert run_scan(path).workload.outcomes.output_tokens.tolist() == [100]
    scan = run_scan(path, column_map={"output_tokens": "billed"})
    assert scan.workload.outcomes.output_tokens.tolist() == [7]


def test_invalid_value_in_newly_required_column_is_reported(write_file, run_scan):
    path = write_file("log.jsonl", build_rows(2) + build_rows(1, start=2, metadata="text"))
    requirements = ScanRequirements(include_all_metadata=True)
    assert len(run_scan(path).workload.tasks) == 3
    with pytest.raises(InputError, match=r"^log.jsonl:3: metadata"):
        run_scan(path, requirements=requirements)
    assert run_scan(path, skip_bad_rows=True).workload.skipped_rows == 0
    assert run_scan(path, skip_bad_rows=True, requirements=requirements).workload.skipped_rows == 1
    assert run_scan(path, skip_bad_rows=True).workload.skipped_rows == 0


def test_failed_run_keeps_finished_jobs(write_file, run_scan, small_splits):
    write_file("logs/a.jsonl", build_rows(100))
    invalid_path = write_file("logs/b.jsonl", build_rows(1, input_tokens="lots"))
    with pytest.raises(InputError):
        run_scan("logs")
    invalid_path.unlink()
    assert run_scan("logs").parsed_bytes < 1000


def test_write_ahead_log_of_database_is_read(write_file, run_scan):
    path = Path("opencode.db")
    READER_INPUTS[path.name].write_log(path, 4, 400)
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        assert len(run_scan(path).workload.tasks) == 4
        last_reply = "SELECT max(rowid) FROM message WHERE data ->> 'role' = 'assistant'"
        connection.execute(f"DELETE FROM message WHERE rowid = ({last_reply})")
        assert len(run_scan(path).workload.tasks) == 3


def test_file_changed_within_one_tick_has_no_stable_stamp(write_file, monkeypatch):
    monkeypatch.setattr("routecli.ingest.file_stamps._MAX_TICK_NS", 1000)
    status = write_file("log.jsonl", "").stat()
    for elapsed_ns, stamp_count in ((999, 2), (3 * 10**9, 1)):
        stamps = {compute_file_stamp(status, status.st_ctime_ns + elapsed_ns) for _ in range(2)}
        assert len(stamps) == stamp_count


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems require UTF-8 file names.")
def test_file_name_that_is_not_utf8_is_accepted(write_file, run_scan):
    write_file("logs/a.jsonl", build_rows(1))
    write_file(os.fsdecode(b"logs/caf\xe9.json"), '{"unrelated": 1}')
    expected = run_scan("logs", use_cache=False).workload.warnings
    assert [warning.code for warning in expected] == ["unrecognized_files_skipped"]
    assert run_scan("logs").workload.warnings == expected


def test_other_code_fingerprint_misses(write_file, run_scan, monkeypatch):
    path = write_file("log.jsonl", build_rows(1))
    run_scan(path)
    monkeypatch.setattr("routecli.ingest.scan_cache.store.compute_code_fingerprint", lambda: "new")
    assert run_scan(path).parsed_bytes == path.stat().st_size


def test_code_fingerprint_covers_modules_and_data_files(repository, tmp_path):
    package = tmp_path / "routecli"
    shutil.copytree(repository / "routecli", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / ".#lock.py").symlink_to("missing")
    script = "from routecli.base.cache_directory import *; print(compute_code_fingerprint())"

    def compute_fingerprint():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    fingerprints = [compute_fingerprint()]
    assert compute_fingerprint() == fingerprints[0]
    for path in (package / "ingest/scan.py", package / "catalog/model_facts.toml"):
        wait_for_clock_tick()
        status = path.stat()
        path.write_bytes(path.read_bytes()[:-1] + b" ")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        fingerprints.append(compute_fingerprint())
    assert len(set(fingerprints)) == 3
