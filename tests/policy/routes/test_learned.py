"""Tests of the `learned` route, learned verifiers, and their weights files."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import routecli
from tests.conftest import MODELS
from tests.optimize import traffic

WEIGHTS_PATH = Path("learned.router.npz")
MARKER_PATH = Path("unpickled")


@pytest.fixture(scope="module")
def trained_file_contents(tmp_path_factory):
    """Train a router and a cascade, and return the bytes of their files by name."""
    directory = tmp_path_factory.mktemp("trained")
    tasks_by_kind = {
        "learned": traffic.generate_vocabulary_tasks(400),
        "cascade": traffic.generate_response_tasks(200),
    }
    for kind, tasks in tasks_by_kind.items():
        output_path = directory / f"{kind}.yaml"
        routecli.find_policy(
            pd.DataFrame(tasks), output_path, kind=kind, min_quality=0.95, models=MODELS
        )
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(autouse=True)
def write_trained_files(trained_file_contents, write_file):
    for name, content in trained_file_contents.items():
        write_file(name, content)
    write_file("log.jsonl", traffic.generate_vocabulary_tasks(60, seed=1))


def read_learned_policy():
    return yaml.safe_load(Path("learned.yaml").read_text())


def test_runtime_router_matches_replay_at_any_window_size():
    result = routecli.simulate("learned.yaml", "log.jsonl", models=MODELS)
    expected_models = list(result.ledger().model)
    assert set(expected_models) == {"small", "large"}

    small_window_engine = replace(result.context.engine, window_size=7)
    ledger = small_window_engine.run_policy(result.context.policies[0])
    assert list(ledger.to_frame().model) == expected_models

    router = routecli.load_policy("learned.yaml", MODELS)
    tasks = traffic.generate_vocabulary_tasks(60, seed=1)
    decisions = [router.route(task["prompt"], input_tokens=1000) for task in tasks]
    assert [decision.model for decision in decisions] == expected_models


@pytest.mark.parametrize(
    ("response", "expected_model"),
    [("It is stone.", "small"), ("Presumably something like stone.", "large")],
)
def test_learned_verifier_runs_in_runtime_router(response, expected_model):
    router = routecli.load_policy("cascade.yaml", MODELS)
    assert router.route("apple river 7", call=lambda _: response).model == expected_model


def test_selection_uses_current_prices():
    models = MODELS | {"small": MODELS["small"] | {"input_usd_per_mtok": 900}}
    result = routecli.simulate("learned.yaml", "log.jsonl", models=models)
    assert set(result.ledger().model) == {"large"}


def test_skips_model_whose_context_window_is_too_small():
    policy = read_learned_policy()
    policy["learned"]["success_worth_usd"] = 0
    router = routecli.load_policy(policy, MODELS)
    assert router.route("hi", input_tokens=9).model == "small"
    assert router.route("hi", input_tokens=200_000).model == "large"


def test_explain_shows_predictions(cli, models):
    output = cli(f"explain learned.yaml baology --models {models}").stdout
    assert "small score" in output
    assert "large score" in output


class MarkerPayload:
    """Creates `MARKER_PATH` when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (MARKER_PATH,)


def replace_arrays(**replacements):
    with np.load(WEIGHTS_PATH) as archive:
        arrays = dict(archive)
    np.savez(WEIGHTS_PATH, **arrays | replacements)


@pytest.mark.parametrize(
    ("corrupt_weights", "expected_text"),
    [
        (lambda: WEIGHTS_PATH.unlink(), "cannot read"),
        (lambda: WEIGHTS_PATH.write_bytes(WEIGHTS_PATH.read_bytes()[:-40]), "corrupt"),
        (lambda: WEIGHTS_PATH.write_bytes(pickle.dumps(MarkerPayload())), "corrupt"),
        (lambda: replace_arrays(bias=np.array([MarkerPayload()])), "corrupt"),
        (lambda: replace_arrays(bias=np.zeros(3)), "corrupt"),
        (lambda: replace_arrays(output_tokens=np.zeros(1)), "corrupt"),
        (lambda: replace_arrays(**{"sizes.low": np.zeros(9)}), "corrupt"),
        (lambda: replace_arrays(format=99), "format 99"),
        (lambda: Path("cascade.verifier-1.npz").replace(WEIGHTS_PATH), "verifier"),
    ],
)
def test_invalid_weights_error_includes_location(corrupt_weights, expected_text, cli, models):
    corrupt_weights()
    error = cli(f"simulate learned.yaml log.jsonl --models {models}", exit_code=2).stderr
    assert expected_text in error
    assert "learned.yaml:" in error
    assert not MARKER_PATH.exists()


def test_weights_file_stores_idf_under_version_1_key():
    with np.load(WEIGHTS_PATH) as archive:
        assert "prompt_terms.rarity" in archive


def test_model_absent_from_training_is_rejected():
    policy = read_learned_policy()
    policy["learned"]["from"].append("other")
    with pytest.raises(routecli.InputError, match=r"`from`.*'other'"):
        routecli.load_policy(policy, MODELS)
