"""Fixtures for the tests of the command line."""

import json

import pytest


@pytest.fixture
def log_path(write_file, models):
    """Write a log of one call to `large`, and a routecli.yaml that loads the test models."""
    write_file("routecli.yaml", {"models": "models.yaml"})
    task = {"model": "large", "input_tokens": 1000, "output_tokens": 100}
    return write_file("log.jsonl", [task])


@pytest.fixture
def run_json(cli):
    """Return a function that runs a command with `--format json`, and parses its output."""
    return lambda command: json.loads(cli(f"{command} --format json").stdout)
