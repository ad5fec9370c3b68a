"""What a command imports and reads in a new process, which determines its start-up time."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import routecli
from routecli.ingest.scan import ScanPlan

REPOSITORY_ROOT = Path(routecli.__file__).parents[1]
POLICY = str(REPOSITORY_ROOT / "policies" / "keywords.yaml")
LOG = str(REPOSITORY_ROOT / "datasets" / "agent-synthetic.jsonl.gz")
OPTIONAL_PACKAGES = {
    *("pandas", "scipy", "matplotlib", "litellm", "jinja2", "tiktoken", "tokenizers"),
    *("fsspec", "distributed", "loky", "httpx2", "asyncio", "ruamel"),
}
DATA_PACKAGES = {"numpy", "pyarrow", "genai_prices"}
RUN_CLI_SCRIPT = """
import sys
from routecli.cli import main
try:
    main()
finally:
    print("\\n", *sys.modules, file=sys.stderr)
"""


def run_script(script: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    # The repository's root has a routecli.yaml, which would add policies.
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    assert process.returncode == 0, process.stderr
    return process


def list_imported_modules(*arguments: object) -> set[str]:
    return set(run_script(RUN_CLI_SCRIPT, *arguments).stderr.splitlines()[-1].split())


def write_nanosecond_log(path: Path) -> None:
    times = pa.array([1_793_491_200_000_000_001], pa.timestamp("ns", "UTC"))
    columns = {"model": ["gpt-4o"], "input_tokens": [7], "output_tokens": [3]}
    pq.write_table(pa.table(columns | {"timestamp": times, "metadata.queued_at": times}), path)


@pytest.mark.parametrize(
    "arguments",
    [
        ("simulate", POLICY, LOG),
        ("simulate", POLICY, LOG, "--format", "json", "--by", "category"),
        ("compare", POLICY, "gpt-4o", "-w", LOG),
        ("simulate", POLICY, LOG, "--ledger", "calls.parquet"),
        ("report", LOG),
        ("recommend", LOG),
        ("inspect", LOG),
        ("explain", POLICY, "-w", LOG, "--task", "t1"),
        ("explain", POLICY, "Fix this bug", "--field", "input_tokens=9"),
        ("check", POLICY),
        ("models", "gpt-4o"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_imports_no_optional_package(arguments, tmp_path):
    arguments = [tmp_path / name if name == "calls.parquet" else name for name in arguments]
    # With one worker the scan's imports are in the same process.
    scan_flags = ("--workers", "1", "--no-cache") if LOG in arguments else ()
    modules = list_imported_modules(*arguments, *scan_flags)
    assert "genai_prices.data" in modules
    assert modules & OPTIONAL_PACKAGES == set()


def test_help_imports_no_data_package():
    modules = list_imported_modules("--help")
    assert "routecli.cli.commands.simulate" in modules
    assert modules & (OPTIONAL_PACKAGES | DATA_PACKAGES) == set()


@pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked only on Linux.")
def test_scan_starts_before_the_later_stages_are_imported():
    script = f"""
import os, sys
os.register_at_fork(before=lambda: print(*sys.modules, flush=True))
{RUN_CLI_SCRIPT}"""
    process = run_script(script, "simulate", POLICY, LOG, "--no-cache", "--workers", "2")
    modules_at_fork = set(process.stdout.splitlines()[0].split())
    assert "routecli.ingest.scan" in modules_at_fork
    later_modules = {"genai_prices", "rich", "routecli.replay", "routecli.ingest.formats.registry"}
    assert modules_at_fork & later_modules == set()


def test_only_the_invoked_command_is_imported():
    modules = list_imported_modules("report", "--help")
    commands = {name for name in modules if name.startswith("routecli.cli.commands.")}
    assert commands == {"routecli.cli.commands.report"}


def test_overlapped_scan_gives_the_result_of_one_process():
    arguments = ("simulate", POLICY, LOG, "--format", "json", "--no-cache", "--workers")
    overlapped, serial = (run_script(RUN_CLI_SCRIPT, *arguments, count) for count in (2, 1))
    assert json.loads(overlapped.stdout) == json.loads(serial.stdout)


def test_nanosecond_times_are_read_although_pandas_was_hidden(tmp_path):
    write_nanosecond_log(tmp_path / "log.parquet")
    run_script(RUN_CLI_SCRIPT, "import", tmp_path / "log.parquet", "-o", tmp_path / "log.jsonl")
    record = json.loads((tmp_path / "log.jsonl").read_text())
    assert record["metadata"]["queued_at"].startswith("2026-11-01")


def test_ledger_is_written_although_pandas_was_hidden(tmp_path):
    write_nanosecond_log(tmp_path / "log.parquet")
    ledger_path = tmp_path / "ledger.parquet"
    run_script(RUN_CLI_SCRIPT, "report", tmp_path / "log.parquet", "--ledger", ledger_path)
    assert pq.read_table(ledger_path)["input_tokens"].to_pylist() == [7]


def test_exit_keeps_the_code_the_buffered_output_and_the_exit_handlers():
    script = """
import atexit, sys
from routecli.cli.process import skip_interpreter_teardown
with skip_interpreter_teardown():
    atexit.register(print, "handler", end="")
    print("result", end=" ")
    sys.exit(3)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (3, "result handler")


def test_python_api_leaves_the_interpreter_and_genai_prices_intact():
    script = f"""
import sys, routecli
routecli.simulate({POLICY!r}, {LOG!r})
import genai_prices
print(sys.get_lazy_imports(), sys.get_lazy_imports_filter(), genai_prices.UpdatePrices.__name__)
"""
    assert run_script(script).stdout.split() == ["normal", "None", "UpdatePrices"]


def test_log_with_a_sample_in_its_first_records_is_scanned_once(monkeypatch):
    scanned_plans = []
    scan_sources = ScanPlan.scan_sources

    def record_scan(plan, *arguments):
        scanned_plans.append(plan)
        return scan_sources(plan, *arguments)

    monkeypatch.setattr(ScanPlan, "scan_sources", record_scan)
    labels = routecli.simulate(POLICY, LOG).context.workload.tasks.labels
    assert "support" in labels["metadata.team"].names
    assert len(scanned_plans) == 1
