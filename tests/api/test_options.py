"""Validation of the keyword options of the public functions."""

import inspect
from pathlib import Path

import pytest

import routecli

TASK = {"id": "a", "model": "large", "prompt": "secret", "input_tokens": 10, "output_tokens": 1}
# A valid value for each required parameter of a public function.
REQUIRED_ARGUMENTS = {
    "fields": {},
    "forecast": "forecast.json",
    "live": routecli.Live(budget_usd=1, dry_run=True),
    "logs": "log.jsonl",
    "model": "small",
    "output": "output.jsonl",
    "policies": ["small"],
    "policy": "small",
    "task_id": "a",
    "text": "Hello",
    "to": "litellm",
    "workload": "log.jsonl",
}
FUNCTION_NAMES = [name for name in routecli.__all__ if inspect.isfunction(getattr(routecli, name))]


@pytest.fixture(autouse=True)
def log_path(write_file):
    return write_file("log.jsonl", [TASK])


def call_function(name, **options):
    function = getattr(routecli, name)
    arguments = [
        REQUIRED_ARGUMENTS[parameter.name]
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    ]
    return function(*arguments, **options)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_unknown_keyword_raises_type_error_before_any_write(name):
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword argument 'zzz'"):
        call_function(name, zzz=True)
    assert list(Path().iterdir()) == [Path("log.jsonl")]


@pytest.mark.parametrize(
    ("name", "keyword", "suggestion"),
    [
        ("simulate", "basline", "baseline"),
        ("import_logs", "drop_txt", "drop_text"),
        ("report", "show_prompt", "show_prompts"),
    ],
)
def test_misspelled_keyword_error_includes_suggestion(name, keyword, suggestion):
    with pytest.raises(TypeError, match=f"'{keyword}'. Did you mean '{suggestion}'"):
        call_function(name, **{keyword: True})


@pytest.mark.parametrize(
    "name", ["check", "compare", "explain", "explain_text", "import_logs", "report", "simulate"]
)
def test_one_options_dict_works_for_every_function(name, models):
    options = {"models": models, "seed": 1, "workers": 1, "skip_bad_rows": True, "by": "model"}
    assert call_function(name, **options) is not None
