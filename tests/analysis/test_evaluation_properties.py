"""Fuzz test: with any fields missing, a report is finite, consistent and renderable."""

import math
import os
import random
from collections import defaultdict

import msgspec
import pytest

import routecli

MODEL_NAMES = ["large", "middle", "small", "other"]
SEED_COUNT = int(os.environ.get("FUZZ_SEEDS", 60))


class WorkloadGenerator:
    """Generates one workload, in which each field is present with its own random probability."""

    def __init__(self, rng):
        self.rng = rng
        self.probabilities = defaultdict(
            lambda: rng.choice([0, 0.03, 0.5, 0.97, 1, 1]),
            error=rng.choice([0, 0, 0.1, 1]),
            requests=rng.choice([0] * 9 + [1]),
        )

    def generate_tasks(self):
        task_count = self.rng.choice([1, 2, 45, 120])
        return [self.generate_task(number) for number in range(task_count)]

    def generate_task(self, number):
        rng = self.rng
        has_several_models = self.probabilities["several_models"] > 0.5
        optional_fields = {
            "model": rng.choice(MODEL_NAMES if has_several_models else MODEL_NAMES[:1]),
            "timestamp": 1_795_000_000 + number * rng.choice([1, 40_000]),
            "conversation": f"c{rng.randrange(5)}",
            "category": rng.choice(["easy", "hard"]),
            "prompt": rng.choice(["hello", "修复这个 bug"]),
            "depends_on": [f"t{rng.randrange(number)}"] if number else [],
            "outcomes": [
                {"model": name, **self.generate_call()}
                for name in MODEL_NAMES
                if self.sample_presence(name)
            ],
        }
        return {"id": f"t{number}", **self.generate_call(), **self.sample_fields(optional_fields)}

    def generate_call(self):
        rng = self.rng
        input_tokens = rng.choice([0, 10, 2000, 5000, 150_000])
        optional_fields = {
            "output_tokens": rng.choice([0, 1, 300, 9000]),
            "cache_read_tokens": input_tokens // 2,
            "cache_write_tokens": input_tokens // 4,
            "latency_ms": rng.choice([0, 200, 5000]),
            "score": rng.choice([0, 0.5, 1]),
            "cost_usd": rng.choice([0, 0.02]),
            "response": rng.choice(["", "I am not sure", "A long and confident answer."]),
            "error": rng.choice([429, 400, "timeout"]),
            "requests": 3,
        }
        return {"input_tokens": input_tokens, **self.sample_fields(optional_fields)}

    def sample_fields(self, fields):
        return {name: value for name, value in fields.items() if self.sample_presence(name)}

    def sample_presence(self, name):
        return self.rng.random() < self.probabilities[name]


def generate_route(rng, depth=2):
    """Generate a random route that is nested at most `depth` levels."""
    if not depth:
        return rng.choice(MODEL_NAMES)
    first_route = generate_route(rng, depth - 1)
    second_route = generate_route(rng, rng.randrange(depth))
    accept = rng.choice([{"by": "assumed", "rate": 0.5}] * 3 + [{"regex": "confident"}])
    labels = {"a": {"route": first_route}, "b": {"route": second_route}}
    return rng.choice(
        [
            {"model": rng.choice(MODEL_NAMES), "fallback": [first_route]},
            {"rules": [{"match": {"category": "easy"}, "route": first_route}]},
            {"cascade": [{"route": first_route, "accept": accept}, {"route": second_route}]},
            {"classifier": {"model": "small", "labels": labels, "assume": {"shares": {"a": 1}}}},
            {"split": [{"weight": 1, "route": first_route}, {"weight": 1, "route": second_route}]},
        ]
    )


def iter_floats(value):
    """Yield every float in the JSON-like `value`."""
    if isinstance(value, float):
        yield value
    elif isinstance(value, dict):
        yield from iter_floats(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iter_floats(item)


def assert_run_is_consistent(run):
    for estimate, interval in [
        (run.cost_usd, run.cost_interval_usd),
        (run.quality_delta, run.quality_delta_interval),
    ]:
        if interval:
            assert interval[0] <= estimate <= interval[1]
    if run.evidence.cost != "unknown":
        for groups in (run.models, run.by["leaf"]):
            assert sum(group.cost_usd for group in groups.values()) == pytest.approx(run.cost_usd)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_report_is_finite_and_consistent(write_file, models, seed):
    rng = random.Random(seed)
    log_path = write_file("log.jsonl", WorkloadGenerator(rng).generate_tasks())
    policies = [
        generate_route(rng) | {"breaker": {}, "sticky": rng.random() < 0.2} for _ in range(2)
    ]
    policies = policies[: rng.choice([1, 2])]
    faults = rng.choice([None, None, "down:acme", "down:acme,bolt,cirrus"])
    try:
        result = routecli.compare(policies, log_path, models=models, faults=faults, by="leaf")
    except routecli.InputError as error:
        # A route may require responses that are not stored, or reject aggregate rows.
        assert any(text in str(error) for text in ("requires responses", "total", "aggregate"))
        return
    assert all(map(math.isfinite, iter_floats(msgspec.to_builtins(result.figures))))
    for run in result.figures.policies:
        assert_run_is_consistent(run)
    for output_format in ("table", "markdown", "csv"):
        assert "nan" not in result.render(output_format).replace("$", " ").split()
