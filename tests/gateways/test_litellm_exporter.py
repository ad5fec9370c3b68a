"""Differential tests of exported configs: litellm.Router on a loopback server against a replay."""

import asyncio
import json
from pathlib import Path

import pytest
import yaml

import routecli
from tests.conftest import MODELS
from tests.loopback import Loopback, Reply

pytestmark = pytest.mark.filterwarnings("ignore:Items .* on TypedDict")  # Emitted by litellm.

LONG_PROMPT = "word " * 400
TASKS = [
    {"prompt": "fix this bug for me", "category": "code", "model": "large"},
    {"prompt": "请帮我翻译这句话", "category": "chat", "model": "middle"},
    {"prompt": "翻译 and then fix this bug", "category": "math", "model": "large"},
    {
        "prompt": "think step by step and analyze this algorithm",
        "category": "chat",
        "model": "large",
    },
    {"prompt": LONG_PROMPT, "category": "code", "model": "middle"},
    {"prompt": LONG_PROMPT * 4, "category": "legal", "model": "large"},
]
FAILOVER_ROUTE = {"model": "large", "fallback": ["middle", "other"]}


def build_rules_policy(*match_route_pairs, **options):
    rules = [{"match": match, "route": route} for match, route in match_route_pairs]
    return {"rules": rules, **options}


POLICIES = {
    "fallbacks": FAILOVER_ROUTE,
    "too few retries": FAILOVER_ROUTE | {"max_retries": 1},
    "retries": {"model": "small", "fallback": "large", "max_retries": 2},
    "labels": build_rules_policy(({"category": ["code", "math"]}, FAILOVER_ROUTE), ({}, "small")),
    "recorded model": build_rules_policy(({"model": "large"}, "small"), ({}, FAILOVER_ROUTE)),
    "keywords": build_rules_policy(
        ({"contains": "this bug"}, FAILOVER_ROUTE), ({"contains": "翻译"}, "middle"), ({}, "small")
    ),
    "input sizes": build_rules_policy(
        ({"input_tokens": {"gte": 1000}}, FAILOVER_ROUTE),
        ({"input_tokens": {"gt": 200}}, "middle"),
        ({}, {"model": "small", "fallback": "other"}),
    ),
    "label and keywords with shared fallback": build_rules_policy(
        ({"category": "math"}, "middle"),
        ({"contains": "this bug"}, "large"),
        ({}, "small"),
        fallback="other",
    ),
}


@pytest.fixture
def server(write_file):
    """Start a loopback server, and write a models.yaml in which it serves every model."""
    with Loopback() as loopback:
        models = {name: model | {"base_url": loopback.url} for name, model in MODELS.items()}
        write_file("models.yaml", {"models": models})
        yield loopback


@pytest.fixture
def load_router(server, monkeypatch):
    """Return a function that exports a policy and loads the YAML into `litellm.Router`."""
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    monkeypatch.setenv("LITELLM_OFFLINE_MODE", "true")
    monkeypatch.setenv("LITELLM_MODE", "PRODUCTION")
    import litellm  # It reads the variables above on import.

    def create_router(policy):
        config = yaml.safe_load(export_policy(policy).text)
        return litellm.Router(model_list=config["model_list"], **config["router_settings"])

    return create_router


def export_policy(policy):
    return routecli.export({"name": "p", **policy}, "litellm", models="models.yaml")


def set_failing_models(server, failing_models):
    server.answer = lambda request: Reply(status=503 if request.model in failing_models else 200)


def select_model_group(config, task):
    """Return the model group in `config` that a caller should request for `task`."""
    group_names = {deployment["model_name"] for deployment in config["model_list"]}
    group_names.update(config["router_settings"].get("model_group_alias", {}))
    candidates = (f"p/{task['category']}", task["model"], "p")
    return next(name for name in candidates if name in group_names)


def collect_router_calls(router, server, requests):
    """Send each (model group, prompt) in `requests`, and list the models that `server` saw."""

    async def send_requests():
        models_per_request = []
        for group_name, prompt in requests:
            server.requests.clear()
            completion = router.acompletion(group_name, [{"role": "user", "content": prompt}])
            await asyncio.gather(completion, return_exceptions=True)
            models_per_request.append([request.model for request in server.requests])
        return models_per_request

    return asyncio.run(send_requests())


def collect_replay_calls(write_file, policy, tasks, failing_models):
    """Replay `tasks` through `policy`, and list the models that each task calls."""
    task_ids = [f"t{index}" for index in range(len(tasks))]
    records = [
        {"id": task_id, "output_tokens": 5, **task}
        for task_id, task in zip(task_ids, tasks, strict=True)
    ]
    faults = [{"model": model, "error": 503} for model in failing_models]
    faults_path = write_file("faults.yaml", {"faults": faults}) if faults else None
    log_path = write_file("log.jsonl", records)
    ledger = routecli.simulate(policy, log_path, models="models.yaml", faults=faults_path).ledger()
    return [list(ledger.model[ledger.task == task_id]) for task_id in task_ids]


@pytest.mark.parametrize("policy", POLICIES.values(), ids=list(POLICIES))
def test_router_calls_same_models_as_replay(policy, load_router, server, write_file):
    router = load_router(policy)
    config = export_policy(policy).config
    requests = [(select_model_group(config, task), task["prompt"]) for task in TASKS]
    for failing_models in ([], ["large", "middle"], ["small", "large"]):
        set_failing_models(server, failing_models)
        expected_calls = collect_replay_calls(write_file, policy, TASKS, failing_models)
        assert collect_router_calls(router, server, requests) == expected_calls, failing_models


def test_breaker_stops_calls_to_failing_model(load_router, server, write_file):
    policy = {"model": "large", "fallback": "other", "breaker": {"failures": 2, "per": "model"}}
    set_failing_models(server, ["large"])
    calls = collect_router_calls(load_router(policy), server, [("p", "hello")] * 5)
    assert calls == collect_replay_calls(write_file, policy, [{"prompt": "hello"}] * 5, ["large"])
    assert calls[-1] == ["other"]


def test_split_uses_both_arms_and_fallback(load_router, server):
    router = load_router({"split": {"small": 1, "large": 1}, "fallback": "other"})
    set_failing_models(server, ["large"])
    calls = collect_router_calls(router, server, [("p", "hello")] * 30)
    assert set(map(tuple, calls)) == {("small",), ("large", "other")}


def test_classifier_label_selects_route(load_router, server):
    labels = {"easy": {"when": "lookups", "route": "middle"}, "hard": "large"}
    router = load_router({"classifier": {"model": "small", "labels": labels, "default": "large"}})
    responses = iter([json.dumps({"tier": "easy"}), json.dumps({"tier": "hard"}), "no label"])
    server.answer = lambda request: next(responses) if request.model == "small" else "done"
    calls = collect_router_calls(router, server, [("p", "one"), ("p", "two"), ("p", "three")])
    assert calls == [["small", "middle"], ["small", "large"], ["small", "large"]]


@pytest.mark.parametrize(
    ("policy", "expected_keys"),
    [
        ({"cascade": ["small", "large"]}, ["cascade"]),
        ({"adaptive": {"from": ["small", "large"]}, "sticky": True}, ["adaptive", "sticky"]),
        ({"choose": {"from": ["small", "large"]}}, ["choose"]),
        (FAILOVER_ROUTE | {"backoff": {}}, ["backoff"]),
        (
            build_rules_policy(({"tools": 2}, "large"), ({"regex": "a+"}, "other"), ({}, "small")),
            ["tools", "regex"],
        ),
        (build_rules_policy(({"category": "a", "agent": "b"}, "large"), ({}, "small")), ["agent"]),
        (build_rules_policy(({"contains": "bug"}, "large"), ({}, "small")), ["contains"]),
        (build_rules_policy(({"contains": "a bug"}, "large")), ["rules"]),
        (build_rules_policy(({"input_tokens": 500}, "large"), ({}, "small")), ["input_tokens"]),
        (
            build_rules_policy(({"contains": "a b"}, "large"), ({}, "small"), breaker={}),
            ["breaker"],
        ),
        (
            {"split": [{"weight": 1, "route": FAILOVER_ROUTE}, {"weight": 1, "route": "other"}]},
            ["split"],
        ),
    ],
)
def test_unsupported_keys_are_rejected(policy, expected_keys, cli, write_file, models):
    write_file("p.yaml", policy)
    result = cli(f"export p.yaml --to litellm --models {models} -o out.yaml", exit_code=2)
    for key in expected_keys:
        assert f"`{key}`" in result.stderr
    assert not Path("out.yaml").exists()


def test_whole_words_flag_allows_single_word_keywords(cli, write_file, models):
    write_file("p.yaml", build_rules_policy(({"contains": "bug"}, "large"), ({}, "small")))
    result = cli(f"export p.yaml --to litellm --models {models} --whole-words")
    assert "only as whole words" in result.stderr
    assert "bug" in result.stdout


def test_api_key_env_is_exported_as_reference(cli, write_file, models, monkeypatch):
    monkeypatch.setenv("EXAMPLE_API_KEY", "sk-from-environment")
    write_file("p.yaml", {"model": "large", "api_key_env": "EXAMPLE_API_KEY"})
    text = cli(f"export p.yaml --to litellm --models {models}").stdout
    (deployment,) = yaml.safe_load(text)["model_list"]
    assert deployment["litellm_params"]["api_key"] == "os.environ/EXAMPLE_API_KEY"
    assert "sk-from-environment" not in text


def test_literal_api_key_is_rejected_and_not_printed(cli, write_file, models):
    write_file("p.yaml", {"model": "large", "api_key": "sk-literal"})
    output = cli(f"export p.yaml --to litellm --models {models}", exit_code=2).output
    assert "api_key_env" in output
    assert "sk-literal" not in output


def test_policy_file_is_not_overwritten(cli, write_file, models):
    policy_path = write_file("p.yaml", "model: large\n")
    cli(f"export p.yaml --to litellm --models {models} -o ./p.yaml", exit_code=2)
    assert policy_path.read_text() == "model: large\n"
