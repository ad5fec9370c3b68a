"""For every log format, no result depends on what an earlier command left in the cache."""

import shutil
from functools import partial
from pathlib import Path

import pytest

from benchmarks.readers import READER_INPUTS
from routecli.policy.response_features import ResponseIsJson
from routecli.workload.features import PromptContains, PromptText, ScanRequirements
from routecli.workload.prefix_hashes import PrefixHashes
from tests.ingest.scan_cache.helpers import convert_workload

ALL_METADATA = ScanRequirements(include_all_metadata=True)
PROMPT_FEATURES = ScanRequirements(frozenset({PromptContains(("the",)), PrefixHashes()}))
RESPONSE_FEATURE = ScanRequirements(frozenset({ResponseIsJson()}))
PROMPT_TEXT = ScanRequirements(frozenset({PromptText()}))
UNCACHED_INPUTS = ("opencode.db", "mini-swe-agent", "mini-swe-agent.jsonl")
# A word of the generators' corpus, from which each prompt and reply is taken.
CORPUS_WORD = b"because"
SHARED_LOGS = (
    *("claude-code", "claude-code-stream-json", "codex", "inspect-ai", "langfuse", "litellm"),
    *("llmrouterbench", "openai-batch", "otel", "promptfoo"),
)


def write_log(name, directory):
    path = Path(directory, name)
    path.parent.mkdir(exist_ok=True)
    READER_INPUTS[name].write_log(path, 40 if name == "claude-code" else 4, 400)
    return path


@pytest.fixture
def assert_unchanged_by_cache(run_scan):
    """Return a function that compares a cached scan with one that bypasses the cache."""

    def compare_scans(*paths, **options):
        expected = convert_workload(run_scan(*paths, use_cache=False, **options).workload)
        assert convert_workload(run_scan(*paths, **options).workload) == expected

    return compare_scans


@pytest.fixture
def check_requirements(run_scan, cache_directory):
    """Return a function that scans `path` with growing requirements, and then shrinking ones."""

    def check_path(path, **options):
        scan_path = partial(run_scan, path, **options)
        labels = scan_path(requirements=ALL_METADATA, use_cache=False).workload.tasks.labels
        fields = [field for field in labels if field.startswith("metadata.")]
        named_metadata = ScanRequirements(metadata_fields=frozenset([*fields[::2], "metadata.x"]))
        plans = [ScanRequirements(), named_metadata, named_metadata | PROMPT_FEATURES]
        plans += [ALL_METADATA | PROMPT_FEATURES | PROMPT_TEXT, RESPONSE_FEATURE | named_metadata]
        expected = {
            plan: convert_workload(scan_path(requirements=plan, use_cache=False).workload)
            for plan in plans
        }
        for ordered_plans in (plans, plans[::-1]):
            shutil.rmtree(cache_directory)
            for plan in ordered_plans:
                actual = convert_workload(scan_path(requirements=plan).workload)
                assert actual == expected[plan], plan

    return check_path


@pytest.mark.parametrize("name", READER_INPUTS)
def test_generated_log_is_independent_of_cached_requirements(
    name, check_requirements, run_scan, read_cache_bytes
):
    path = write_log(name, "logs")
    check_requirements(path)
    assert CORPUS_WORD not in read_cache_bytes()
    assert bool(run_scan(path).parsed_bytes) == (name in UNCACHED_INPUTS)


@pytest.mark.parametrize("name", SHARED_LOGS)
def test_real_log_is_independent_of_cached_requirements(name, shared, check_requirements):
    check_requirements(shared / "logs" / name)


def test_mapped_directory_of_all_formats_is_independent_of_cached_requirements(
    write_file, check_requirements
):
    for name in READER_INPUTS:
        write_log(name, "logs")
    check_requirements("logs", column_map={"priority": "metadata.project"})


@pytest.mark.parametrize("is_real", [False, True])
def test_file_is_independent_of_its_segment(is_real, request, run_scan, assert_unchanged_by_cache):
    """A file's columns are equal whether it was scanned alone or in a batch with the others."""
    if is_real:
        directory = request.getfixturevalue("shared") / "logs"
        paths = [path for name in SHARED_LOGS for path in sorted((directory / name).rglob("*.*"))]
    else:
        paths = [write_log(name, "logs") for name in READER_INPUTS]
    requirements = RESPONSE_FEATURE | ALL_METADATA | PROMPT_FEATURES
    run_scan(*paths, requirements=requirements)
    for path in paths:
        assert_unchanged_by_cache(path, requirements=requirements)
    assert_unchanged_by_cache(*paths[::-2], requirements=requirements)
