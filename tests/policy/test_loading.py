"""Tests of reading and validating policy files, including fuzz tests."""

import json
from contextlib import suppress
from copy import deepcopy
from random import Random

import pytest
import yaml

from routecli.base.errors import InputError
from routecli.policy.loading import read_policies, read_policy
from tests.builders import EXAMPLE_COUNT_MULTIPLIER, build_engine, build_price_entry
from tests.conftest import REPOSITORY

BUNDLED_POLICY_PATHS = sorted((REPOSITORY / "policies").glob("*.yaml"))
FUZZ_ITERATION_COUNT = 400 * EXAMPLE_COUNT_MULTIPLIER
FUZZ_VALUES = [
    *(None, True, 0, -1, 2, 0.5, 1e308, 10**30, "", " ", "a", "50%", "1.2.3%", "(", "\0", "nan"),
    *("2026-12-01", "代码", [], [[]], [None], ["a", 1], {}, {"a": "a"}, {1: 2}, {"gte": 1}),
    *({"model": "a"}, {"route": "a"}, {"rules": []}, {"not": {}}, {"by": "assumed", "rate": 1}),
]
FUZZ_KEYS = [
    *("model", "route", "rules", "match", "fallback", "max_retries", "backoff", "sticky", "from"),
    *("metadata", "metadata.a", "any", "not", "id", "timestamp", "regex", "prompt", "leaf"),
    *("assume", "shares", "split", "choose", "accept", "provider", "overhead_ms", "models", 7),
]
FUZZ_YAML_TOKENS = [*"{}[]:,-&*!|>'\"%@#?\n\t\0", "", "<<: ", "!!int ", "\\ud800"]


@pytest.fixture
def parse_policy(write_file):
    """Return a function that writes text or bytes to p.yaml and reads it as a policy."""
    return lambda source: read_policy(write_file("p.yaml", source))


def format_rule(match):
    return f"rules:\n- route: a\n  match: {match}"


def test_model_name_is_a_policy():
    policy = read_policy("openai/gpt-5.5")
    assert [target.model for target in policy.iter_model_routes()] == ["openai/gpt-5.5"]


def test_directory_is_read_without_subdirectories():
    names = [policy.name for policy in read_policies(REPOSITORY / "policies")]
    assert names == [path.stem for path in BUNDLED_POLICY_PATHS]


def test_open_multi_agent_keys_are_accepted(parse_policy):
    route = {"model": "a", "baseURL": "http://x", "apiKey": "sk-1", "maxRetries": 2}
    match = {"taskRole": "writer", "taskPriority": "high", "hasDependencies": True}
    policy = parse_policy(json.dumps({"rules": [{"match": match, "route": route}]}))
    (rule,) = policy.spec.route.rules
    assert rule.match.get_field_names() == {"role", "priority", "has_dependencies"}
    assert rule.route.base_url == "http://x"
    assert rule.route.retry_limit == 2
    assert "sk-1" not in repr(policy.spec)


@pytest.mark.parametrize(
    ("source", "expected_pattern"),
    [
        ("name: a", "p.yaml:1: .*no route"),
        ("model: a\nrules: []", "p.yaml:2: 'model' and 'rules'"),
        ("model: a\nstiky: true", "p.yaml:2: .*'stiky'.*'sticky'"),
        ("model: a\nfallback:\n- {modle: b}", "p.yaml:3: .*'modle'.*'model'"),
        ("model: a\nmax_retries: -1", "p.yaml:2: .*max_retries.*-1"),
        (format_rule("{phse: a}"), "p.yaml:3: .*'phse'.*'phase'"),
        (format_rule("{score: 1}"), "p.yaml:3: .*'score'.*before the call"),
        (format_rule("{category: }"), "p.yaml:3: 'category' has no value"),
        (format_rule("{tools: {}}"), "p.yaml:3: .*empty"),
        (format_rule("{tools: many}"), "p.yaml:3: .*'many'"),
        (format_rule("{regex: '(?=a)'}"), r"p.yaml:3: '\(\?=a\)'.*RE2"),
        (format_rule("{contains: ['']}"), "p.yaml:3: .*contains"),
        (format_rule("{id: {gt: 3}}"), "p.yaml:3: id .*> 3"),
        (format_rule("{metadata: a, metadata.b: c}"), "p.yaml:3: metadata is 'a'"),
        ("split: {a: 0}", "`split` sum to 0"),
        ("cascade: []", "cascade.* 1"),
        ("cascade: [{route: a, accept: {by: heuristic}}, b]", "`by: heuristic`.*`min_confidence`"),
        ("classifier: {model: a, labels: {x: b}, assume: {shares: {y: 1}}}", "`shares`.*'y'"),
        (
            "{max_retries: 99, rules: [{match: {}, route: {model: a, max_retries: 99}}]}",
            "10,000.*`max_retries`",
        ),
    ],
)
def test_invalid_policy_error_names_key_and_value(parse_policy, source, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        parse_policy(source)


def iter_containers(value):
    """Yield every dict and list in `value`, including `value` itself."""
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_containers(child)


def mutate_policy(raw_policy, rng):
    """Return a copy of `raw_policy` with one or two entries added, replaced or deleted."""
    raw_policy = deepcopy(raw_policy)
    for _ in range(rng.randint(1, 2)):
        container = rng.choice(list(iter_containers(raw_policy)))
        value = deepcopy(rng.choice(FUZZ_VALUES))
        keys = list(container) if isinstance(container, dict) else range(len(container))
        if isinstance(container, dict) and rng.random() < 0.5:
            container[rng.choice(FUZZ_KEYS)] = value
        elif keys and rng.random() < 0.8:
            container[rng.choice(keys)] = value
        elif keys:
            del container[rng.choice(keys)]
    return raw_policy


def test_mutated_policy_replays_or_raises_input_error(parse_policy):
    rng = Random(0)
    raw_policies = [yaml.safe_load(path.read_bytes()) for path in BUNDLED_POLICY_PATHS]
    call = {"model": "a", "input_tokens": 9, "output_tokens": 9, "latency_ms": 9, "response": "a"}
    tasks = [{**call, "prompt": "why", "metadata": {"complexity": "simple"}}, call]
    replayed_count = 0
    for _ in range(FUZZ_ITERATION_COUNT):
        with suppress(InputError):
            policy = parse_policy(json.dumps(mutate_policy(rng.choice(raw_policies), rng)))
            engine = build_engine(tasks, policy, {"a": build_price_entry(1, 1)})
            engine.run_policy(policy, traced_row=0)
            replayed_count += 1
    assert replayed_count > 20


def test_corrupted_policy_file_loads_or_raises_input_error(parse_policy):
    rng = Random(0)
    iteration_count = FUZZ_ITERATION_COUNT // 2
    loaded_count = 0
    for _ in range(iteration_count):
        source = bytearray(rng.choice(BUNDLED_POLICY_PATHS).read_bytes())
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(source))
            token = rng.choice(FUZZ_YAML_TOKENS)
            source[start : start + rng.randint(0, 4)] = token.encode()
        with suppress(InputError):
            parse_policy(bytes(source))
            loaded_count += 1
    assert 20 < loaded_count < iteration_count
