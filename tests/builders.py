"""Helpers that replay a few tasks, given as dicts, against a catalog of fictional models."""

import json
import os
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, settings

from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.sources.user_models import ModelsFile
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.ingest.load import load_workload
from routecli.ingest.read_context import ReadOptions
from routecli.policy.spec import Policy, PolicySpec
from routecli.replay.engine import ReplayEngine
from routecli.replay.fault_injection import FaultsFile

START_S = 1_796_000_000
# Set this environment variable to run more examples in the property and fuzz tests.
EXAMPLE_COUNT_MULTIPLIER = int(os.environ.get("EXAMPLE_COUNT_MULTIPLIER", 1))


def limit_examples(count):
    """Return Hypothesis settings that run the same `count` examples on every run."""
    return settings(
        max_examples=count * EXAMPLE_COUNT_MULTIPLIER,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def build_price_entry(input_usd_per_mtok, output_usd_per_mtok, **fields):
    """Build one entry of a `--models` file."""
    return {
        "input_usd_per_mtok": input_usd_per_mtok,
        "output_usd_per_mtok": output_usd_per_mtok,
        **fields,
    }


def build_policy(raw_policy):
    return Policy("policy", PolicySpec.model_validate(raw_policy))


def build_engine(tasks, policy, models, faults=(), **options):
    """Load `tasks` with the features that `policy` requires. `options` go to `ReplayEngine`."""
    catalog = ModelCatalog()
    catalog.add_models(ModelsFile.model_validate({"models": models}).models)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tasks.jsonl")
        path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
        workload = load_workload([path], catalog, policy.get_scan_requirements(), ReadOptions())
    fault_specs = FaultsFile.model_validate({"faults": faults}).faults
    return ReplayEngine(OutcomeIndex(workload, catalog), faults=fault_specs, **options)


def replay_to_ledger(tasks, raw_policy, models, faults=()):
    """Replay `raw_policy`, a dict or a model name, on `tasks`, and return its ledger."""
    policy = build_policy(raw_policy)
    return build_engine(tasks, policy, models, faults).run_policy(policy)
