"""Fixtures that observe what a scan reads, and what it leaves in the cache."""

from dataclasses import dataclass

import pytest

from routecli.base.cache_directory import CACHE_FILE_SUFFIX
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.executors import LocalExecutor
from routecli.ingest.load import load_workload
from routecli.ingest.read_context import ReadOptions
from routecli.workload.features import ScanRequirements
from routecli.workload.tables import Workload


@dataclass(frozen=True)
class ScanRun:
    """A loaded workload, and the number of bytes that were parsed for it."""

    workload: Workload
    parsed_bytes: int


@pytest.fixture(autouse=True)
def trust_recent_timestamps(monkeypatch):
    """Let the cache match a file that a test has only just written."""
    monkeypatch.setattr("routecli.ingest.file_stamps._MAX_TICK_NS", 0)


@pytest.fixture
def run_scan(write_file):
    """Return a function that loads `paths` in this process. `options` are `ReadOptions` fields."""
    default_catalog = ModelCatalog()

    def load_paths(*paths, requirements=None, catalog=default_catalog, **options):
        byte_counts = [0]
        workload = load_workload(
            list(map(str, paths)),
            catalog,
            requirements or ScanRequirements(),
            ReadOptions(**options),
            LocalExecutor(1),
            on_progress=lambda scanned_bytes, _: byte_counts.append(scanned_bytes),
        )
        return ScanRun(workload, byte_counts[-1])

    return load_paths


@pytest.fixture
def list_entries(cache_directory):
    """Return a function that lists the files of the cache whose key starts with `prefix`."""
    return lambda prefix="": sorted(cache_directory.glob(f"scan/{prefix}*{CACHE_FILE_SUFFIX}"))


@pytest.fixture
def read_cache_bytes(list_entries):
    """Return a function that concatenates all files of the cache."""
    return lambda: b"".join(path.read_bytes() for path in list_entries())
