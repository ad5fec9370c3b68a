"""Terminal output: streams, line width, escaping and broken pipes."""

import json
import os
import subprocess
import sys

import pytest
from rich.cells import cell_len

TASK = {"model": "large", "input_tokens": 1000, "output_tokens": 100}

pytestmark = pytest.mark.usefixtures("log_path")


def test_tables_fit_terminal_width_and_escape_labels(cli, write_file):
    labels = ["客户支持与售后服务" * 6, "[bold red]x[/]", "\x1b[2Jcleared"]
    write_file("log.jsonl", [{**TASK, "category": label} for label in labels])
    stdout = cli("simulate small log.jsonl --by category", columns=80).stdout
    assert max(map(cell_len, stdout.splitlines())) <= 80
    assert "[bold red]x[/]" in stdout
    assert "\x1b" not in stdout
    assert r"\x1b[2Jcleared" in stdout


def test_long_conversation_id_is_truncated_to_one_line(cli, write_file):
    write_file("log.jsonl", [{**TASK, "conversation": f"session-{'x' * 80}-agent7"}])
    stdout = cli("report log.jsonl", columns=80).stdout
    (row,) = [line for line in stdout.splitlines() if "xxx" in line]
    assert row.startswith("session-")
    assert "-agent7" in row


def test_warnings_go_to_stderr_and_stdout_is_valid_json(cli):
    result = cli("simulate small log.jsonl --format json")
    assert json.loads(result.stdout)["warnings"][0] in result.stderr


@pytest.mark.parametrize(
    ("flags", "expected_exit_code"), [("--format json", 0), ("", 0), ("--max-cost 0", 1)]
)
def test_broken_pipe_does_not_change_exit_code(flags, expected_exit_code):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "routecli", "simulate", "large", "log.jsonl", *flags.split()]
    process = subprocess.run(command, stdout=write_descriptor, stderr=write_descriptor, check=False)
    os.close(write_descriptor)
    assert process.returncode == expected_exit_code
