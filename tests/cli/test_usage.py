"""Help, version and usage errors."""

import subprocess
import sys
from importlib.metadata import version

import pytest


def test_help_does_not_import_slow_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "routecli", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported_modules
    slow_modules = {"litellm", "msgspec", "numpy", "pandas", "pyarrow", "pydantic", "yaml"}
    assert not imported_modules & slow_modules


def test_version_flag_prints_package_version(cli):
    assert cli("--version").stdout == f"routecli {version('routecli')}\n"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("simulate smal log.jsonl --baseline lrge", "unknown model 'lrge'. Did you mean 'large'?"),
        ("simulate small missing.jsonl", "missing.jsonl: no such file"),
        ("simulate log.jsonl small", "log.jsonl"),
        ("simulate small", "`workloads`"),
        ("compare -w log.jsonl", "`policies`"),
        ("simulate small log.jsonl --by catgory", "Did you mean 'category'?"),
        ("simulate small log.jsonl --by agent", "--by agent"),
        ("simulate small log.jsonl --map tokens", "--map tokens: expected FIELD=COLUMN"),
        ("simulate small log.jsonl --since yesterday", "'yesterday' is not a date"),
        ("simulate small log.jsonl --faults down:blot", "Did you mean 'bolt'?"),
        ("simulate small log.jsonl --timezone Mars", "unknown time zone 'Mars'"),
        ("simulate small log.jsonl --ledger calls.xlsx", "--ledger calls.xlsx"),
        ("simulate small log.jsonl -o report.xlsx", "-o report.xlsx"),
    ],
)
def test_usage_error_names_value_and_prints_no_result(cli, log_path, command, expected):
    original_content = log_path.read_bytes()
    result = cli(command, exit_code=2)
    assert expected in result.stderr
    assert result.stdout == ""
    assert log_path.read_bytes() == original_content


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("compare small log.jsonl", " -w"),
        ("simulate log.jsonl policy.yaml", "workload"),
        ("report policy.yaml log.jsonl", "report LOG --policy POLICY"),
        ("compare polices/ -w log.jsonl", "polices/: no such file"),
        ("explain policy.yaml log.jsonl", "-w logs/ --task"),
        ("simulate opus log.jsonl", "`routecli models opus`"),
        (
            "simulate small log.jsonl --ledger out.csv -o out.csv",
            "--ledger and -o are both out.csv",
        ),
        ("simulate bounds.yaml log.jsonl", "{gte: "),
        ("simulate default.yaml log.jsonl", "{match: {}"),
    ],
)
def test_usage_error_includes_hint(cli, log_path, write_file, command, hint):
    write_file("policy.yaml", {"model": "small"})
    write_file("bounds.yaml", {"rules": [{"match": {"input_tokens": ">100"}, "route": "small"}]})
    write_file("default.yaml", {"rules": [], "default": "small"})
    assert hint in cli(command, exit_code=2).stderr
