"""The fixtures that every test package shares."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from routecli.cli import build_app

REPOSITORY = Path(__file__).resolve().parent.parent

# A call with 1,000 input and 100 output tokens costs $0.028 on large, $0.007 on middle, $0.0014
# on small and $0.0028 on other.
MODELS = {
    "large": {
        "provider": "acme",
        "input_usd_per_mtok": 20,
        "output_usd_per_mtok": 80,
        "cache_read_usd_per_mtok": 2,
        "cache_write_usd_per_mtok": 25,
    },
    "middle": {"provider": "acme", "input_usd_per_mtok": 5, "output_usd_per_mtok": 20},
    "small": {
        "provider": "bolt",
        "input_usd_per_mtok": 1,
        "output_usd_per_mtok": 4,
        "cache_read_usd_per_mtok": 0.1,
        "context_window": 100_000,
    },
    "other": {"provider": "cirrus", "input_usd_per_mtok": 2, "output_usd_per_mtok": 8},
}

# Fixed input rates for the models in policies/ and datasets/, in USD per million tokens.
EXAMPLE_INPUT_RATES = {
    "claude-opus-5-6": 5,
    "claude-sonnet-5-6": 2,
    "claude-haiku-5-5": 0.5,
    "gpt-6.2-sol": 2,
    "gpt-6.1-terra": 1,
    "gemini-3.8-flash": 0.5,
    "deepseek-flash": 0.2,
}


@pytest.fixture(scope="session", autouse=True)
def isolate_session_cache(tmp_path_factory):
    """Keep the fixtures that are set up before `cache_directory` out of the user's cache."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("ROUTECLI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    """An empty cache for each test and its subprocesses, in place of the user's."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ROUTECLI_CACHE_DIR", str(directory))
    return directory


@pytest.fixture
def repository():
    """The root directory of the checkout."""
    return REPOSITORY


@pytest.fixture
def shared():
    """The directory of real workloads and logs next to the checkout. Skips if it is missing."""
    directory = REPOSITORY.parent / "shared"
    if not directory.is_dir():
        pytest.skip(f"{directory} does not exist")
    return directory


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """Change to an empty directory, and return a function that writes a file there.

    A dict is written as YAML, a list as JSON Lines, and text or bytes unchanged.
    """
    monkeypatch.chdir(tmp_path)

    def write_content(name, content):
        if isinstance(content, dict):
            content = yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
        elif isinstance(content, list):
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def models(write_file):
    """The path of a `--models` file that defines `MODELS`."""
    return write_file("models.yaml", {"models": MODELS})


@pytest.fixture
def example_prices(write_file):
    """The path of a `--models` file that makes the examples independent of the price libraries."""
    entries = {
        name: {
            "input_usd_per_mtok": input_rate,
            "output_usd_per_mtok": 5 * input_rate,
            "cache_read_usd_per_mtok": 0.1 * input_rate,
            "cache_write_usd_per_mtok": (1.25 if name.startswith("claude") else 1) * input_rate,
            "context_window": 1_000_000,
        }
        for name, input_rate in EXAMPLE_INPUT_RATES.items()
    }
    return write_file("example-prices.yaml", {"models": entries}).resolve()


@pytest.fixture
def cli(write_file):
    """Return a function that runs a command line in this process, and asserts its exit code."""

    def run_command(line, exit_code=0, columns=200, **invoke_options):
        arguments = shlex.split(line) if isinstance(line, str) else list(map(str, line))
        environment = {"COLUMNS": str(columns), "FORCE_COLOR": None}
        environment |= invoke_options.pop("env", {})
        result = CliRunner().invoke(
            build_app(), arguments, env=environment, catch_exceptions=False, **invoke_options
        )
        assert result.exit_code == exit_code, result.output
        return result

    return run_command
