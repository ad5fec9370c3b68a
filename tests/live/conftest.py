import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from routecli.live import rate_limiting
from tests.loopback import Loopback


def answer_doubling_task(request):
    """Answer "Double N". Every fourth task is hard, and `small` is unsure of every fifth."""
    number = int(re.search(r"Double (\d+)", request.prompt)[1])
    if "Labels:" in request.system:
        return "easy" if number % 4 else "hard"
    if "How likely" in request.system:
        return "10" if "not sure" in request.prompt else "95"
    if request.model == "small" and number % 5 == 0:
        return "I'm not sure about that one."
    return f"After some thought, the answer is {2 * number}."


@pytest.fixture(autouse=True)
def _isolate_network(monkeypatch):
    """Remove real API keys from the environment, and fail on any host except 127.0.0.1."""
    for name in list(os.environ):
        if re.search(r"API_KEY|API_BASE|BASE_URL|_TOKEN$|_PROXY$", name.upper()):
            monkeypatch.delenv(name)
    blocked_hosts = []
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            blocked_hosts.append(host)
            raise socket.gaierror(host)
        return getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setattr(rate_limiting, "INITIAL_BACKOFF_S", 0.001)
    yield
    assert not blocked_hosts


@pytest.fixture
def server():
    with Loopback(answer_doubling_task) as loopback:
        yield loopback


@pytest.fixture
def write_models(server, write_file):
    """Define three models on `server`, and return a function that overrides their fields.

    A default reply costs $0.00003 on `small`, $0.0003 on `medium` and $0.003 on `large`.
    """

    def write_with_overrides(**overrides):
        models = {
            name: {
                "input_usd_per_mtok": price,
                "output_usd_per_mtok": 4 * price,
                "base_url": server.url,
            }
            for name, price in (("small", 1), ("medium", 10), ("large", 100))
        }
        for name, fields in overrides.items():
            models[name] |= fields
        write_file("models.yaml", {"models": models})
        write_file("routecli.yaml", {"models": "models.yaml"})

    write_with_overrides()
    return write_with_overrides


@pytest.fixture(params=["openai", "anthropic"])
def protocol(request, write_models):
    write_models(small={"litellm_model": f"{request.param}/small"})
    return request.param


@pytest.fixture
def write_tasks(write_file, write_models):
    """Write tasks.jsonl. `get_overrides(index)` sets a task's fields, and None removes one."""

    def write_doubling_tasks(count, get_overrides=lambda index: {}):
        tasks = []
        for index in range(count):
            task = {"id": f"t{index}", "prompt": f"Double {index}", "reference": 2 * index}
            task |= get_overrides(index)
            tasks.append({name: value for name, value in task.items() if value is not None})
        write_file("tasks.jsonl", tasks)

    return write_doubling_tasks


@pytest.fixture
def run_record(cli):
    """Record `small` on tasks.jsonl. `flags` override the default budget."""

    def run_command(flags="", exit_code=0, **kwargs):
        return cli(f"record tasks.jsonl --model small --budget 10 {flags}", exit_code, **kwargs)

    return run_command


@pytest.fixture
def run_record_json(run_record):
    """Like `run_record`, but return the parsed JSON output."""

    def run_and_parse(flags="", exit_code=0, **kwargs):
        return json.loads(run_record(f"{flags} --format json", exit_code, **kwargs).stdout)

    return run_and_parse


@pytest.fixture
def get_warning_values():
    """Return the `values` of the only warning with `code` in a JSON result or its plan."""

    def get_values(result, code):
        diagnostics = result["plan"]["diagnostics"] + result["diagnostics"]
        (diagnostic,) = [diagnostic for diagnostic in diagnostics if diagnostic["code"] == code]
        return diagnostic["values"]

    return get_values


@pytest.fixture
def read_outcomes():
    """Read the active lines of outcomes.jsonl that have the given values. None means absent."""

    def read_matching_lines(**values):
        path = Path("outcomes.jsonl")
        lines = map(json.loads, path.read_bytes().splitlines() if path.exists() else ())
        return [
            line
            for line in lines
            if not line.get("context", "").startswith("superseded")
            and all(line.get(name) == value for name, value in values.items())
        ]

    return read_matching_lines


@pytest.fixture
def send_traffic(repository):
    """Send requests through a `litellm.Router` with the given config, and write its log."""

    def run_router(config_path, requests, log_path):
        paths = [Path(config_path).resolve(), Path(log_path).resolve()]
        subprocess.run(
            [sys.executable, "-m", "tests.live.gateway_traffic", *paths],
            input=json.dumps(requests).encode(),
            cwd=repository,
            check=True,
            timeout=120,
        )

    return run_router
