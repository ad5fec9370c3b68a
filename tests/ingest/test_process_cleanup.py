"""A terminated run leaves no worker process and no copy of a log."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from routecli.ingest.executors import LocalExecutor

TIMEOUT_S = 60
SLOW_SCAN_PROGRAM = """
import time
from routecli.ingest.executors import LocalExecutor
list(LocalExecutor(2).map(time.sleep, [600, 600]))
"""


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.05)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_with_their_parent(repository, signal_number):
    with psutil.Popen([sys.executable, "-c", SLOW_SCAN_PROGRAM], cwd=repository) as parent:
        wait_until(lambda: len(parent.children()) >= 2)
        workers = parent.children()
        parent.send_signal(signal_number)
    wait_until(lambda: all(map(has_exited, workers)))


def test_sigterm_leaves_no_copy_of_stdin(repository, tmp_path):
    command = [sys.executable, "-m", "routecli", "inspect", "-"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=repository, env=environment) as run:
        # This exceeds the pipe's buffer, so the write returns only once the copy has started.
        run.stdin.write(b'{"prompt": "confidential"}\n' * 100_000)
        run.terminate()
        assert run.wait(TIMEOUT_S) == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_jobs_run_inside_a_daemonic_process(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert list(LocalExecutor(2).map(abs, [-1, -2])) == [1, 2]
