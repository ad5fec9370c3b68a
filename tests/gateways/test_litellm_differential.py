"""Random configs and faults must give the same calls in a replay and in the real `litellm.Router`.

Each deployment has its own model, and each selection is deterministic: a group has one deployment
for each `order`, or two of which one has a weight, or distinct prices under `cost-based-routing`.
"""

import asyncio
import os
import random
import time
from copy import deepcopy
from dataclasses import dataclass

import pytest

import routecli
from tests.loopback import CONTEXT_OVERFLOW_REPLY, Loopback, Reply

SEED_COUNT = int(os.environ.get("ROUTECLI_DIFFERENTIAL_SEEDS", "16"))
REQUEST_COUNT = 6
START_S = 1_796_904_000  # The start of a clock minute.
ERROR_CODES = (400, 401, 403, 404, 408, 429, 429, 500, 500, 503, 503)
SMALL_WINDOW_TOKENS = 1000
ALLOWED_FAILS_KEYS = (
    *("BadRequestErrorAllowedFails", "AuthenticationErrorAllowedFails", "TimeoutErrorAllowedFails"),
    *("RateLimitErrorAllowedFails", "InternalServerErrorAllowedFails"),
)
RETRY_POLICY_KEYS = (
    *("BadRequestErrorRetries", "AuthenticationErrorRetries", "TimeoutErrorRetries"),
    *("RateLimitErrorRetries", "InternalServerErrorRetries", "DefaultRetries"),
)


@dataclass
class Request:
    name: str
    is_large: bool
    error_codes: dict  # By model.


def generate_group(generator, name, base_url, is_cost_based):
    """Generate the deployments of the group `name`."""
    layouts = [[{}], [{}], [{"order": 2}, {"order": 1}], [{"order": n} for n in (1, 2, 3)]]
    if is_cost_based:
        prices = generator.sample(range(1, 9), 3)
        layouts.append([{"input_cost_per_token": price * 1e-6} for price in prices])
    else:
        layouts += [[{"weight": 2}, {}], [{}, {"rpm": 1000}]]
    deployments = []
    for index, selection in enumerate(generator.choice(layouts)):
        params = {"model": f"openai/{name}-{index}", "api_base": base_url, "api_key": "test"}
        if "input_cost_per_token" in selection:
            params["output_cost_per_token"] = 1e-6
        if generator.random() < 0.15:
            params["num_retries"] = generator.randint(0, 2)
        info = {}
        if generator.random() < 0.1:
            info["allowed_fails"] = generator.randint(0, 2)
        if generator.random() < 0.1:
            info["allowed_fails_policy"] = {generator.choice(ALLOWED_FAILS_KEYS): 1}
        if generator.random() < 0.1:
            info["cooldown_time"] = 0
        deployment = {"model_name": name, "litellm_params": params | selection, "model_info": info}
        if "rpm" in selection and name == "group0":
            deployment["rpm"] = deployment["litellm_params"].pop("rpm")
        deployments.append(deployment)
    return deployments


def generate_config(generator, base_url):
    """Generate a config, and the names that callers can request from it."""
    groups = [f"group{index}" for index in range(generator.randint(2, 4))]
    is_cost_based = generator.random() < 0.2
    model_list = [
        deployment
        for name in groups
        for deployment in generate_group(generator, name, base_url, is_cost_based)
    ]
    wildcard_params = {"model": "openai/wild-*", "api_base": base_url, "api_key": "test"}
    model_list.append({"model_name": "team/*", "litellm_params": wildcard_params})
    targets = [*groups, "team/x", "missing"]

    def generate_fallbacks(probability):
        return [
            {name: generator.sample([t for t in targets if t != name], generator.randint(1, 2))}
            for name in groups
            if generator.random() < probability
        ]

    optional_settings = {
        "default_fallbacks": generator.sample(groups, 1),
        "context_window_fallbacks": generate_fallbacks(0.6),
        "allowed_fails": generator.randint(0, 3),
        "allowed_fails_policy": {
            key: generator.randint(0, 2) for key in generator.sample(ALLOWED_FAILS_KEYS, 2)
        },
        "max_fallbacks": generator.randint(1, 2),
        "retry_policy": {
            key: generator.randint(0, 2) for key in generator.sample(RETRY_POLICY_KEYS, 2)
        },
    }
    settings = {
        "routing_strategy": "cost-based-routing" if is_cost_based else "simple-shuffle",
        "num_retries": generator.randint(0, 2),
        "cooldown_time": 600,
        "fallbacks": generate_fallbacks(0.6),
        "model_group_alias": {"alias": groups[0]},
        **{key: value for key, value in optional_settings.items() if generator.random() < 0.3},
    }
    names = [*groups, groups[0], "alias", "team/x", "unknown"]
    return {"model_list": model_list, "router_settings": settings}, names


def generate_scenario(seed, base_url):
    """Generate a config, its models with a small context window, and the requests."""
    generator = random.Random(seed)
    config, names = generate_config(generator, base_url)
    small_models = {model for model in list_models(config) if generator.random() < 0.4}
    error_codes = {}
    requests = []
    for index in range(REQUEST_COUNT):
        if index % 3 == 0:
            error_codes = {
                model: generator.choice(ERROR_CODES)
                for model in list_models(config)
                if generator.random() < 0.6
            }
        requests.append(Request(generator.choice(names), generator.random() < 0.2, error_codes))
    return config, small_models, requests


def list_models(config):
    models = [deployment["litellm_params"]["model"] for deployment in config["model_list"]]
    return [model.removeprefix("openai/").replace("*", "x") for model in models]


async def call_real_router(litellm, server, config, small_models, requests):
    """Return the models that each of `requests` called, and whether it succeeded."""
    config = deepcopy(config)
    router = litellm.Router(model_list=config["model_list"], **config["router_settings"])
    results = []
    for request in requests:

        def reply(received, request=request):
            if code := request.error_codes.get(received.model):
                return Reply(status=code)
            if request.is_large and received.model in small_models:
                return CONTEXT_OVERFLOW_REPLY
            return Reply("ok")

        server.answer = reply
        server.requests.clear()
        completion = router.acompletion(request.name, [{"role": "user", "content": "hello"}])
        (response,) = await asyncio.gather(completion, return_exceptions=True)
        await asyncio.sleep(0.01)  # LiteLLM counts a success in a background task.
        models = [received.model for received in server.requests]
        results.append((models, not isinstance(response, Exception)))
    router.retire()
    return results


def replay_requests(write_file, config, small_models, requests):
    """Return the models that each of `requests` calls in a replay, and whether it succeeds."""
    prices = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}
    own_prices = {
        deployment["litellm_params"]["model"]
        for deployment in config["model_list"]
        if "input_cost_per_token" in deployment["litellm_params"]
    }
    models = {"logged": prices}
    for model in list_models(config):
        window = {"context_window": SMALL_WINDOW_TOKENS if model in small_models else 10**6}
        models[f"openai/{model}"] = window if f"openai/{model}" in own_prices else window | prices
    rows = [
        {
            "id": str(index),
            "timestamp": START_S + index,
            "requested_model": request.name,
            "model": "logged",
            "input_tokens": 5000 if request.is_large else 10,
            "output_tokens": 1,
        }
        for index, request in enumerate(requests)
    ]
    faults = [
        {"model": f"openai/{model}", "error": code, "from": START_S + i, "to": START_S + i + 1}
        for i, request in enumerate(requests)
        for model, code in request.error_codes.items()
    ]
    result = routecli.simulate(
        write_file("config.yaml", config),
        write_file("log.jsonl", rows),
        models=models,
        faults=write_file("faults.yaml", {"faults": faults}),
    )
    calls = result.ledger().query("policy == 'config'")
    task_calls = [calls[calls.task == row["id"]] for row in rows]
    return [
        ([model.removeprefix("openai/") for model in frame.model], "ok" in list(frame.status))
        for frame in task_calls
    ]


@pytest.fixture
def litellm(monkeypatch):
    """The real package, offline, with its backoff delays shortened."""
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    monkeypatch.setenv("LITELLM_OFFLINE_MODE", "true")
    monkeypatch.setenv("LITELLM_MODE", "PRODUCTION")
    import litellm  # It reads the variables above on import.

    real_sleep = asyncio.sleep

    async def skip_backoff(delay_s, result=None):
        # Longer delays belong to periodic tasks, which must not spin.
        return await real_sleep(0 if 0.4 < delay_s < 10 else delay_s, result)

    monkeypatch.setattr(asyncio, "sleep", skip_backoff)
    return litellm


@pytest.fixture(scope="module")
def server():
    with Loopback() as loopback:
        yield loopback


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_replay_makes_the_same_calls_as_the_real_router(seed, litellm, server, write_file):
    scenario = generate_scenario(seed, server.url)
    # LiteLLM's failure rates restart with each clock minute, so such a run is repeated.
    for _ in range(3):
        start_minute = time.time() // 60
        expected = asyncio.run(call_real_router(litellm, server, *scenario))
        if time.time() // 60 == start_minute:
            break

    assert replay_requests(write_file, *scenario) == expected
