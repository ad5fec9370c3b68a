"""`ClusterExecutor` against a real Dask scheduler and two worker processes on loopback."""

import os
import signal
import socket
from pathlib import Path

import pytest

from routecli import InputError
from routecli.ingest import scan
from routecli.ingest.executors import ClusterExecutor

distributed = pytest.importorskip("distributed")

POLICY = {"rules": [{"match": {"contains": "seven"}, "route": "small"}]}
COMPARED_KEYS = ("workload", "recorded", "baseline", "policies")
LOOPBACK_SETTINGS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def scheduler_address(tmp_path_factory):
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        local_directory=str(tmp_path_factory.mktemp("dask")),
        silence_logs=50,
        **LOOPBACK_SETTINGS,
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def log_path(write_file, small_splits):
    """A log of 90 tasks and 10 duplicate rows, which is divided into many scan jobs."""
    call = {"model": "large", "input_tokens": 1000, "output_tokens": 100}
    task_ids = [*range(90), *range(10)]
    rows = [
        call | {"id": task_id, "prompt": "" if task_id % 7 else "seven"} for task_id in task_ids
    ]
    return write_file("log.jsonl", rows)


def select_compared_keys(report):
    return {key: report[key] for key in COMPARED_KEYS}


def test_cluster_matches_local_result(scheduler_address, log_path, simulate_report):
    expected = select_compared_keys(simulate_report(log_path, POLICY))
    actual = select_compared_keys(simulate_report(log_path, POLICY, scheduler=scheduler_address))
    assert actual == expected


def test_cluster_recovers_from_killed_worker(
    scheduler_address, log_path, simulate_report, monkeypatch
):
    expected = select_compared_keys(simulate_report(log_path, POLICY))
    pid_path = Path("killed_pid").resolve()

    def kill_worker_once(options, extraction_plan, job):
        # Imported in the worker process, where the function is not patched.
        from routecli.ingest.scan_job import run_scan_job

        if job.first_index == 5 and not pid_path.exists():
            pid_path.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return run_scan_job(options, extraction_plan, job)

    monkeypatch.setattr(scan, "run_scan_job", kill_worker_once)
    actual = select_compared_keys(simulate_report(log_path, POLICY, scheduler=scheduler_address))
    assert int(pid_path.read_text()) != os.getpid()
    assert actual == expected


def test_input_error_propagates_from_worker(scheduler_address, write_file, simulate_report):
    log_path = write_file("log.jsonl", [{"input_tokens": "lots"}])
    with pytest.raises(InputError, match=r"^log.jsonl:1: input_tokens 'lots'"):
        simulate_report(log_path, scheduler=scheduler_address)


def test_scheduler_without_workers_times_out():
    with distributed.LocalCluster(n_workers=0, **LOOPBACK_SETTINGS) as cluster:
        executor = ClusterExecutor(cluster.scheduler_address, worker_timeout_s=0.1)
        with pytest.raises(InputError, match=f"dask worker {cluster.scheduler_address}"):
            list(executor.map(abs, [1]))


def test_connection_error_names_scheduler_address():
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        with pytest.raises(InputError, match=f"--scheduler {address}: cannot connect"):
            list(ClusterExecutor(address, connect_timeout_s=0.2).map(abs, [1]))
