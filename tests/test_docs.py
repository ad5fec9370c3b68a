"""The examples in the documentation run, and the generated files are up to date."""

import json
import re
import runpy
import shutil
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

from routecli.cli import build_app
from routecli.policy.loading import read_policy

REPOSITORY = Path(__file__).resolve().parent.parent
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def extract_code_blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parametrize_pages(language, exclude=None):
    """Parametrize `page` over the pages that have a code block in `language`."""
    pages = [page for page in PAGES if extract_code_blocks(page, language) and page.name != exclude]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def iter_console_examples(page):
    """Yield the arguments and the documented output of each `$ routecli` line in `page`."""
    for block in extract_code_blocks(page, "console"):
        for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, _, documented_output = example.partition("\n")
            if command.startswith("routecli "):
                yield command.removeprefix("routecli ").partition("  #")[0], documented_output


def has_documented_price_data():
    """Return whether the price libraries are at the minimum versions, which the docs show."""
    requirements = (REPOSITORY / "pyproject.toml").read_text("utf-8")
    return all(f'"{name}>={version(name)},' in requirements for name in ("genai-prices", "litellm"))


def normalize_whitespace(text):
    return " ".join(text.split())


def read_schema(name):
    return json.loads((REPOSITORY / "docs" / "schemas" / f"{name}.json").read_text("utf-8"))


@pytest.fixture
def example_project(write_file):
    """Copy the checkout's policies, datasets and settings to the working directory."""
    for directory in ("policies", "datasets"):
        shutil.copytree(REPOSITORY / directory, directory)
    shutil.copy(REPOSITORY / "routecli.yaml", ".")


def test_generated_files_are_up_to_date():
    generator = runpy.run_path(str(REPOSITORY / "docs" / "generate.py"))
    files = generator["generate_files"]()
    stale_names = [path.name for path, text in files.items() if path.read_text("utf-8") != text]
    assert not stale_names, "run `make docs`"


@parametrize_pages("console")
def test_console_examples_print_documented_output(page, example_project, cli):
    for arguments, documented_output in iter_console_examples(page):
        output = normalize_whitespace(cli(arguments, columns=80).output)
        # With newer price data the costs differ, so only the exit code is checked.
        if has_documented_price_data():
            for excerpt in documented_output.split("...\n"):
                assert normalize_whitespace(excerpt) in output, arguments


# The examples in live.md make API calls, so the tests in tests/live run them.
@parametrize_pages("python", exclude="live.md")
def test_python_examples_run(page, example_project):
    namespace = {}
    for block in extract_code_blocks(page, "python"):
        # A page's blocks are one session, which starts at the first import of routecli.
        if namespace or block.startswith(("import routecli", "from routecli import")):
            exec(block, namespace)


@parametrize_pages("yaml")
def test_policy_examples_load_and_match_schema(page, write_file):
    for block in extract_code_blocks(page, "yaml"):
        if block.startswith("# policy.yaml"):
            read_policy(write_file("policy.yaml", block))
            jsonschema.validate(yaml.safe_load(block), read_schema("policy"))


def test_policy_schema_accepts_bundled_policies():
    for path in REPOSITORY.glob("policies/*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text("utf-8")), read_schema("policy"))


def test_policy_schema_rejects_unknown_key():
    policy = {"rules": [{"match": {"phse": "a"}, "route": "b"}]}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(policy, read_schema("policy"))


@pytest.mark.parametrize("command", ["compare --faults down:anthropic", "report --by category"])
def test_json_output_matches_schema(example_project, cli, command):
    jsonschema.validate(json.loads(cli(f"{command} --format json").stdout), read_schema("report"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_command_help_has_example():
    for name, command in typer.main.get_command(build_app()).commands.items():
        assert f"Example: routecli {name}" in normalize_whitespace(command.help)


def test_warning_codes_match_documented_codes():
    source = "".join(path.read_text("utf-8") for path in REPOSITORY.glob("routecli/**/*.py"))
    codes = re.findall(r'(?:Diagnostic|count_warning)\(\s*(?:code=)?"(\w+)"', source)
    page = (REPOSITORY / "docs" / "warnings.md").read_text("utf-8")
    documented_codes = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
    assert set(codes) <= set(documented_codes)
    assert [code for code in documented_codes if f'"{code}"' not in source] == []
