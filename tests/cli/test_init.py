"""The `init` command, and the GitHub Actions workflow that it writes."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

import routecli

WORKFLOW_PATH = Path(".github/workflows/routecli.yml")


class JobResult(NamedTuple):
    passed: bool
    summary: str


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    routecli.init(directory)
    return directory


@pytest.fixture
def project(template_directory, example_prices):
    """Copy the example project, with fixed prices, to the working directory."""
    shutil.copytree(template_directory, ".", dirs_exist_ok=True)
    with open("routecli.yaml", "a") as settings_file:
        settings_file.write(f"models: {example_prices.name}\n")


@pytest.fixture
def run_job(project, tmp_path_factory):
    """Return a function that runs a job's shell steps, except those that need the network."""

    def run_steps(job_name, month="", is_fork=False):
        runner_directory = tmp_path_factory.mktemp("runner")
        summary_path = runner_directory / "summary.md"
        workflow = yaml.safe_load(WORKFLOW_PATH.read_text())
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RUNNER_TEMP": str(runner_directory),
            "GITHUB_STEP_SUMMARY": str(summary_path),
            "MONTH": month,
            "IS_FORK": str(is_fork).lower(),
            "LITELLM_CONFIG": workflow["env"]["LITELLM_CONFIG"],
        }
        passed = True
        for step in workflow["jobs"][job_name]["steps"]:
            is_offline = "run" in step and not re.search(r"pip install|gh api", step["run"])
            runs_after_failure = "!cancelled()" in step.get("if", "")
            if is_offline and (passed or runs_after_failure):
                process = subprocess.run(["bash", "-e", "-c", step["run"]], env=environment)
                passed &= process.returncode == 0
        return JobResult(passed, summary_path.read_text())

    return run_steps


def commit_all_files():
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "x"]):
        subprocess.run(["git", *arguments], check=True, capture_output=True)


def test_suggested_commands_succeed(project, cli):
    suggested_commands = re.findall(r"^  routecli (.+)$", cli("init").stdout, re.MULTILINE)
    assert len(suggested_commands) == 3
    for command in suggested_commands:
        assert "failover" in cli(command).stdout


def test_init_writes_only_missing_files(project, write_file, cli):
    existing_paths = [
        write_file("routecli.yaml", "edited"),
        write_file("datasets/agent-synthetic.jsonl.gz", "edited"),
    ]
    WORKFLOW_PATH.unlink()
    stdout = cli("init").stdout
    assert [path.read_text() for path in existing_paths] == ["edited", "edited"]
    assert "kept  routecli.yaml" in stdout
    assert f"wrote {WORKFLOW_PATH}" in stdout
    assert WORKFLOW_PATH.exists()


def test_init_rejects_file_as_directory(write_file, cli):
    write_file("notes.txt", "")
    assert "notes.txt is not a directory" in cli("init notes.txt", exit_code=2).stderr


def test_workflow_installs_only_from_configured_source(project):
    install_commands = re.findall(r"run: (pip install.*)", WORKFLOW_PATH.read_text())
    assert install_commands
    assert all('install "${ROUTECLI_SOURCE:?' in command for command in install_commands)


def test_workflow_uses_required_python_version(project, repository):
    metadata = tomllib.loads((repository / "pyproject.toml").read_text("utf-8"))
    required_version = metadata["project"]["requires-python"].removeprefix(">=")
    versions = re.findall(r'python-version: "(.+)"', WORKFLOW_PATH.read_text())
    assert set(versions) == {required_version}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_workflow_passes_actionlint(project):
    assert subprocess.run(["actionlint", WORKFLOW_PATH]).returncode == 0


def test_report_job_writes_summary_and_no_cache(run_job, tmp_path, monkeypatch):
    cache_directory = tmp_path / "runner-cache"
    monkeypatch.setenv("ROUTECLI_CACHE_DIR", str(cache_directory))
    job = run_job("report", month="2026-12")
    assert job.passed
    assert not cache_directory.exists()
    assert re.match(r"## .*December 2026", job.summary)


def test_gate_job_passes_example_and_fails_policy_without_saving(run_job, write_file):
    # The first base commit has no policies.
    Path("policies").rename("policies-draft")
    commit_all_files()
    Path("policies-draft").rename("policies")
    commit_all_files()
    job = run_job("gate")
    assert job.passed
    assert job.summary.startswith("## Routing ")  # The workflow finds its comment by this prefix.
    assert "FAILED" not in job.summary
    headings_without_diff = set(re.findall(r"^###.+", job.summary, re.MULTILINE))

    write_file("policies/keywords.yaml", {"model": "claude-opus-5-6"})
    commit_all_files()
    job = run_job("gate")
    assert not job.passed
    assert "| FAILED | min-saving | keywords |" in job.summary
    new_headings = set(re.findall(r"^###.+", job.summary, re.MULTILINE)) - headings_without_diff
    assert any(re.search("earlier|previous", heading) for heading in new_headings)


def write_litellm_config(write_file, model):
    deployment = {"model_name": "chat", "litellm_params": {"model": f"anthropic/{model}"}}
    write_file("litellm_config.yaml", {"model_list": [deployment]})
    commit_all_files()


@pytest.mark.parametrize(
    ("model", "expected_passed"), [("claude-haiku-5-5", True), ("claude-opus-5-6", False)]
)
def test_gate_job_checks_litellm_config_from_fork(run_job, write_file, model, expected_passed):
    call = {"input_tokens": 1000, "output_tokens": 100, "score": 1}
    task = call | {"requested_model": "chat", "model": "claude-sonnet-5-6"}
    write_file("log.jsonl", [task | {"outcomes": [call | {"model": model}]}] * 50)
    write_file("routecli.yaml", {"workloads": ["log.jsonl"], "models": "example-prices.yaml"})
    write_litellm_config(write_file, "claude-sonnet-5-6")
    write_litellm_config(write_file, model)
    job = run_job("gate", is_fork=True)
    assert job.passed == expected_passed
    assert ("| FAILED | min-saving | litellm_config |" in job.summary) != expected_passed
    assert "failover" not in job.summary  # The unchanged policies are not gated.


@pytest.mark.parametrize("is_fork", [False, True])
def test_gate_job_without_logs_fails_with_reason(run_job, write_file, is_fork):
    write_file("routecli.yaml", {"workloads": ["private-logs/"]})
    write_litellm_config(write_file, "claude-sonnet-5-6")
    write_litellm_config(write_file, "claude-haiku-5-5")
    job = run_job("gate", is_fork=is_fork)
    assert not job.passed
    assert ("fork" in job.summary) == is_fork
