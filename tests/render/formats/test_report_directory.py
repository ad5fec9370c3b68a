"""Naming, determinism and atomic writing of the report directory."""

import errno
import subprocess
import sys
from pathlib import Path

from tests.render.helpers import build_task


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_files_are_identical_across_processes(two_month_log, cli, write_file):
    write_file("matplotlibrc", "font.size: 30\nsavefig.facecolor: red\n")
    arguments = ["report", "--month", "2026-12", "-o"]
    cli([*arguments, "first/"])
    subprocess.run([sys.executable, "-m", "routecli", *arguments, "second/"], check=True)
    files = read_files("first/2026-12-report")
    assert {"report.html", "report.md", "report.csv", "report.json", "change.png"} < files.keys()
    assert files == read_files("second/2026-12-report")


def test_overwrite_deletes_stale_charts_and_keeps_other_files(write_file, models, cli):
    write_file("log.jsonl", [build_task("large", "2026-12-15", latency_ms=None)])
    stale_chart = write_file("out/2026-12-15-report/cost.svg", "old")
    user_file = write_file("out/2026-12-15-report/notes.txt", "old")
    cli("report log.jsonl --models models.yaml -o out")
    assert not stale_chart.exists()
    assert user_file.read_text() == "old"
    assert [path.name for path in Path("out").iterdir()] == ["2026-12-15-report"]


def test_failed_write_leaves_no_partial_directory(write_file, models, cli, monkeypatch):
    write_file("log.jsonl", [build_task("large", "2026-12-15", latency_ms=None)])
    original_write_bytes = Path.write_bytes

    def fail_json_write(path, content):
        if path.suffix == ".json":
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_json_write)
    result = cli("report log.jsonl --models models.yaml -o out/", exit_code=2)
    assert "No space" in result.stderr
    assert list(Path("out").iterdir()) == []


def test_policy_name_cannot_escape_output_directory(two_month_log, write_file, cli):
    write_file("policy.yaml", {"name": "../../up", "model": "middle"})
    cli("simulate policy.yaml --format json -o out/")
    (report_path,) = Path("out").glob("*/report.json")
    assert report_path.parent.name.endswith("up")
