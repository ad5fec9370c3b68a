"""Fixtures that run the ingest pipeline end to end on small logs."""

import json
from pathlib import Path

import pytest

import routecli


class ImportedTasks(list):
    """The rows that `import_logs` wrote, with its `ImportResult` as `result`."""

    def __init__(self, rows, result):
        super().__init__(rows)
        self.result = result

    def get_column(self, field):
        """Return each task's value of `field`, or None where it is absent."""
        return [task.get(field) for task in self]

    @property
    def warning_values(self):
        """The `values` of each warning, keyed by warning code."""
        return {diagnostic.code: diagnostic.values for diagnostic in self.result.diagnostics}

    @property
    def warning_text(self):
        return " ".join(self.result.warnings)


@pytest.fixture
def import_tasks(write_file):
    """Import `logs` and return `ImportedTasks`. `logs` is paths, or the content of file `name`."""

    def run_import(*logs, name="log.jsonl", **options):
        is_content = isinstance(logs[0], list | bytes) or "\n" in str(logs[0])
        paths = [write_file(name, logs[0])] if is_content else list(logs)
        output_path = Path("out/tasks.jsonl")
        result = routecli.import_logs(paths, output_path, **{"workers": 1, **options})
        return ImportedTasks(map(json.loads, output_path.read_bytes().splitlines()), result)

    return run_import


@pytest.fixture
def get_input_error(import_tasks):
    """Return the message of the `InputError` that `import_tasks` raises for the same arguments."""

    def get_message(*logs, **options):
        with pytest.raises(routecli.InputError) as error_info:
            import_tasks(*logs, **options)
        return str(error_info.value)

    return get_message


@pytest.fixture
def simulate_report(models):
    """Simulate `policy` on `logs` with the test models, and return the decoded JSON report."""

    def run_simulation(logs, policy="small", **options):
        result = routecli.simulate(
            policy, logs, **{"models": models, "workers": 1, "no_cache": True, **options}
        )
        return json.loads(result.render("json"))

    return run_simulation


@pytest.fixture
def small_splits(monkeypatch):
    """Reduce the block, job and batch sizes, so that a few lines cross their boundaries."""
    monkeypatch.setattr("routecli.ingest.containers.json_reader.BLOCK_BYTES", 200)
    monkeypatch.setattr("routecli.ingest.splits.MIN_SPLIT_BYTES", 500)
    monkeypatch.setattr("routecli.ingest.splits._FILE_OVERHEAD_BYTES", 0)
    monkeypatch.setattr("routecli.ingest.raw_batch._MIN_BATCH_ROWS", 2)
