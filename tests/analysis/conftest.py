import pytest

import routecli
from tests.analysis.builders import MEASURED_TASKS


@pytest.fixture
def simulate_policy(write_file, models):
    """Return a function that replays `policy` on `tasks` and returns the report."""

    def run_simulate(policy, tasks, **options):
        log_path = write_file("log.jsonl", tasks)
        return routecli.simulate(policy, log_path, **{"models": models, **options}).figures

    return run_simulate


@pytest.fixture
def report_spend(write_file, models):
    """Return a function that reports the spend of `tasks` and returns the report."""

    def run_report(tasks, month=None, **options):
        log_path = write_file("log.jsonl", tasks)
        return routecli.report(log_path, month, **{"models": models, **options}).figures

    return run_report


@pytest.fixture
def measured_project(write_file, models):
    """Write a project whose default workload is `MEASURED_TASKS`."""
    write_file("log.jsonl", MEASURED_TASKS)
    write_file("routecli.yaml", {"workloads": "log.jsonl", "models": "models.yaml"})
