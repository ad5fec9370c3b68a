"""A worker that dies while it sends its result must not block the run."""

import subprocess
import sys

import pytest

# The job `True` writes the start of a message, as a worker does before it is killed.
SCRIPT = """
import os, signal, struct, sys, time
from multiprocessing.queues import SimpleQueue
from routecli.base.errors import InputError
from routecli.ingest.executors import LocalExecutor

def send_partial_message(queue, result):
    os.write(queue._writer.fileno(), struct.pack("!i", 1000) + b"partial")
    time.sleep(0.2)
    if sys.argv[1] == "interrupt":
        os.kill(os.getppid(), signal.SIGINT)
    os.kill(os.getpid(), signal.SIGKILL)

def run_job(is_killed):
    if is_killed:
        SimpleQueue.put = send_partial_message
    else:
        time.sleep(20)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(LocalExecutor(2).map(run_job, [True, False]))
except (InputError, KeyboardInterrupt) as error:
    print(type(error).__name__)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks the workers.")
@pytest.mark.parametrize(
    ("cause", "expected_error"), [("interrupt", "KeyboardInterrupt"), ("kill", "InputError")]
)
def test_partial_result_does_not_block_exit(cause, expected_error):
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, cause], capture_output=True, text=True, timeout=15
    )
    assert (process.stdout, process.stderr) == (f"{expected_error}\n", "")
