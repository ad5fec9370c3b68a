"""Properties that hold for every output format."""

import re
import subprocess
import sys

import pytest

import routecli
from tests.render.helpers import OUTPUT_FORMATS, PRIVATE_PROMPT, build_task

MONTH_STARTS = ("2026-11-01", "2026-12-01")
INCOMPLETE_LOGS = {
    "no output tokens": [{"model": "large", "input_tokens": 5}],
    "two months without output tokens": [
        build_task("large", day, output_tokens=None) for day in MONTH_STARTS
    ],
    "zero cost": [
        build_task("large", day, input_tokens=0, output_tokens=0) for day in MONTH_STARTS
    ],
    "all failed": [build_task("large", day, error=503) for day in MONTH_STARTS],
    "no model": [build_task(None, "2026-12-01")],
}
IMPORT_CHECK_SCRIPT = """
import sys
from routecli.cli import build_app

app = build_app()
for output_format in ("table", "json", "markdown", "csv"):
    arguments = ["report", "--policy", "small", "--format", output_format]
    app(arguments, standalone_mode=False)
    app([*arguments, "-o", "out/"], standalone_mode=False)
imported = sorted({"matplotlib", "jinja2"} & sys.modules.keys())
assert not imported, imported
"""


def test_output_has_no_prompt_text_or_control_characters(special_labels_result):
    for output_format in OUTPUT_FORMATS:
        text = special_labels_result.render(output_format)
        assert PRIVATE_PROMPT not in text
        assert "\x1b" not in text


def test_markdown_and_html_sizes_are_bounded(write_file):
    model_names = [f"m{index}" for index in range(150)]
    tasks = [
        build_task(
            model_names[index % len(model_names)],
            timestamp=1e9 + index * 86_400,
            category=str(index) + "<&>" * 300,
            conversation=str(index),
        )
        for index in range(1500)
    ]
    models = {name: {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1} for name in model_names}
    result = routecli.report(write_file("log.jsonl", tasks), models=models, by=["category", "day"])
    assert len(result.render("markdown")) < 65_536
    assert len(result.render("html").encode()) < 1_000_000


@pytest.mark.parametrize("tasks", INCOMPLETE_LOGS.values(), ids=INCOMPLETE_LOGS)
def test_incomplete_log_renders_in_every_format(write_file, models, tasks):
    result = routecli.report(write_file("log.jsonl", tasks), policies="small", models=models)
    for output_format in OUTPUT_FORMATS:
        text = result.render(output_format)
        assert "small" in text
        assert not re.search(r"\b(nan|None|inf)\b", text)


def test_text_formats_do_not_import_matplotlib_or_jinja2(two_month_log):
    command = [sys.executable, "-c", IMPORT_CHECK_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "small" in process.stdout
