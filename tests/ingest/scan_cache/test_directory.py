"""The cache directory is private, bounded and safe to share, and a failure of it is a miss."""

import errno
import json
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from routecli.base.cache_directory import CACHE_FILE_SUFFIX
from tests.ingest.scan_cache.helpers import build_rows

MAX_CACHE_BYTES = 40_000
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="Requires POSIX permissions.")


@pytest.fixture
def log_path(write_file):
    return write_file("logs/log.jsonl", build_rows(50))


@pytest.fixture
def assert_cache_is_ignored(run_scan, log_path):
    """Return a function that asserts that two scans succeed, and each parses the whole log."""

    def scan_twice():
        for scan in (run_scan(log_path), run_scan(log_path)):
            assert (len(scan.workload.tasks), scan.parsed_bytes) == (50, log_path.stat().st_size)

    return scan_twice


@pytest.fixture
def measure_cache_bytes(list_entries, monkeypatch):
    """Limit the cache to `MAX_CACHE_BYTES`, and return a function that adds up its files."""
    monkeypatch.setattr("routecli.base.cache_directory.MAX_CACHE_BYTES", MAX_CACHE_BYTES)
    return lambda: sum(map(os.path.getsize, list_entries()))


@requires_posix
def test_only_owner_has_access(run_scan, log_path, monkeypatch):
    root = Path("new-cache")
    monkeypatch.setenv("ROUTECLI_CACHE_DIR", str(root))
    previous_umask = os.umask(0)
    try:
        run_scan(log_path)
    finally:
        os.umask(previous_umask)
    modes = {stat.filemode(path.stat().st_mode) for path in (root, *root.rglob("*"))}
    assert modes == {"drwx------", "-rw-------"}


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is a Linux convention.")
def test_default_location_is_user_cache(run_scan, log_path, tmp_path, monkeypatch):
    monkeypatch.delenv("ROUTECLI_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    run_scan(log_path)
    assert len(list(tmp_path.glob(f"xdg/routecli/scan/*{CACHE_FILE_SUFFIX}"))) == 2


def test_directory_that_cannot_be_created_is_ignored(
    assert_cache_is_ignored, log_path, monkeypatch
):
    monkeypatch.setenv("ROUTECLI_CACHE_DIR", str(log_path / "cache"))
    assert_cache_is_ignored()


def test_full_disk_is_ignored(assert_cache_is_ignored, list_entries, monkeypatch):
    def raise_no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "replace", raise_no_space)
    assert_cache_is_ignored()
    assert list_entries() == []


@requires_posix
def test_directory_of_other_user_is_ignored(
    assert_cache_is_ignored, run_scan, log_path, monkeypatch
):
    run_scan(log_path)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert_cache_is_ignored()


@requires_posix
def test_directory_that_others_can_write_is_ignored(
    assert_cache_is_ignored, run_scan, log_path, cache_directory
):
    run_scan(log_path)
    (cache_directory / "scan").chmod(0o770)
    assert_cache_is_ignored()


def test_corrupt_entries_are_replaced(run_scan, log_path, list_entries):
    run_scan(log_path)
    for prefix in ("segment", "index"):
        for path in list_entries(prefix):
            path.write_bytes(path.read_bytes()[:-1])
        assert run_scan(log_path).parsed_bytes == log_path.stat().st_size
        assert run_scan(log_path).parsed_bytes == 0


def test_no_cache_neither_reads_nor_writes(cli, models, log_path, cache_directory, list_entries):
    command = ["simulate", "small", log_path, "--models", models]
    cli([*command, "--no-cache"])
    assert list(cache_directory.iterdir()) == []
    cli(command)
    for path in list_entries():
        os.utime(path, (0, 0))
    cli([*command, "--no-cache"])
    assert [path.stat().st_mtime for path in list_entries()] == [0, 0]
    cli(command)  # A read updates the modification time.
    assert all(path.stat().st_mtime for path in list_entries())


def test_old_versions_and_temporary_files_are_evicted(
    run_scan, log_path, cache_directory, measure_cache_bytes, monkeypatch
):
    (cache_directory / "scan").mkdir(0o700)
    user_paths = [cache_directory / "notes.txt", cache_directory / "scan/notes.txt"]
    orphan_path = cache_directory / f"scan/temporary-0{CACHE_FILE_SUFFIX}"
    for path in (*user_paths, orphan_path):
        path.write_bytes(bytes(MAX_CACHE_BYTES))
        os.utime(path, (0, 0))
    for version in range(20):
        target = "routecli.ingest.scan_cache.store.compute_code_fingerprint"
        monkeypatch.setattr(target, str(version).__str__)
        run_scan(log_path)
        assert measure_cache_bytes() <= MAX_CACHE_BYTES
    assert run_scan(log_path).parsed_bytes == 0
    assert not orphan_path.exists()
    assert not list(cache_directory.glob("scan/index-0-*"))
    assert [path.stat().st_size for path in user_paths] == [MAX_CACHE_BYTES] * 2


def test_log_larger_than_cache_is_cached_in_part(
    write_file, run_scan, small_splits, measure_cache_bytes
):
    path = write_file("log.jsonl", build_rows(1000))
    scans = [run_scan(path), run_scan(path)]
    assert [len(scan.workload.tasks) for scan in scans] == [1000, 1000]
    assert 0 < scans[1].parsed_bytes < scans[0].parsed_bytes
    assert measure_cache_bytes() <= MAX_CACHE_BYTES


def test_killed_runs_do_not_accumulate(run_scan, log_path, measure_cache_bytes, monkeypatch):
    monkeypatch.setattr("routecli.ingest.scan_cache.store.ScanCache._write_index", lambda _: None)
    for _ in range(40):
        run_scan(log_path)
    assert measure_cache_bytes() <= 2 * MAX_CACHE_BYTES


@pytest.mark.parametrize("pattern", ["logs", "logs/**"])
def test_cache_inside_scanned_directory_is_not_read(pattern, run_scan, log_path, monkeypatch):
    monkeypatch.setenv("ROUTECLI_CACHE_DIR", "logs/cache")
    run_scan(pattern)
    scan = run_scan(pattern)
    assert (len(scan.workload.tasks), scan.workload.warnings, scan.parsed_bytes) == (50, (), 0)


def test_concurrent_processes_agree(write_file, models, repository, run_scan):
    """Each process adds features, which deletes the segments that the others may be reading."""
    path = write_file("log.jsonl", build_rows(30, prompt="w0") + build_rows(20, 30, prompt="none"))
    os.utime(path, (0, 0))
    time.sleep(0.06)  # The subprocesses do not cache a file that changed in the last 50 ms.
    script = f"""
import json, sys, routecli
for index in range(10):
    match = {{"contains": ["w0", f"{{sys.argv[1]}}{{index}}"]}}
    policy = {{"rules": [{{"match": match, "route": "small"}}]}}
    result = routecli.simulate(policy, "log.jsonl", models="{models}", workers=1)
    print(json.loads(result.render("json"))["policies"][0]["cost_usd"])
"""
    environment = os.environ | {"PYTHONPATH": str(repository)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", script, prefix], env=environment, stdout=subprocess.PIPE
        )
        for prefix in "xy"
    ]
    lines = [line for process in processes for line in process.communicate()[0].splitlines()]
    assert list(map(json.loads, lines)) == pytest.approx([30 * 0.0014 + 20 * 0.028] * 20)
    assert len(run_scan(path).workload.tasks) == 50
