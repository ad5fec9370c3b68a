"""A LiteLLM config as a policy."""

from dataclasses import replace

import pytest

import routecli
from routecli.api.run_context import load_policy_and_catalog, load_run_context
from routecli.base.errors import InputError
from routecli.policy.endpoint import EndpointRegistry
from tests.gateways.litellm_builders import build_config, build_deployment, build_log
from tests.loopback import Loopback

SECRET = "sk-test-0123456789"
SMALL = build_deployment("chat", "small")
BACKUP = build_deployment("backup", "other")
FALLBACKS = [{"chat": ["backup"]}]


@pytest.fixture
def replay_calls(write_file, models):
    """Return a function that replays a config on a log, and returns its rows of the ledger."""

    def replay(config, log=None, faults=None):
        options = {"faults": write_file("faults.yaml", {"faults": faults})} if faults else {}
        log_path = write_file("log.jsonl", log or build_log())
        result = routecli.simulate(
            write_file("config.yaml", config), log_path, models=models, **options
        )
        return result.ledger().query("policy == 'config'")

    return replay


def list_models_by_task(calls):
    return [list(frame.model) for _, frame in calls.groupby("task", observed=True)]


def test_weights_set_each_deployments_share(replay_calls):
    config = build_config(
        build_deployment("chat", "small", weight=3),
        build_deployment("chat", "other", weight=1),
        build_deployment("chat", "middle", rpm=1000),
    )
    shares = replay_calls(config, build_log(2000)).model.value_counts(normalize=True)
    assert shares["small"] == pytest.approx(0.75, abs=0.04)
    assert shares["small"] + shares["other"] == pytest.approx(1)


def test_exact_name_precedes_the_longest_wildcard(replay_calls):
    config = build_config(
        build_deployment("*", "middle"),
        build_deployment("team/*", "*"),
        build_deployment("team/other", "small"),
    )
    names = ["team/other", "team/middle", "team/small", "anything"]
    log = [row | {"requested_model": name} for row, name in zip(build_log(4), names, strict=True)]
    assert list(replay_calls(config, log).model) == ["small", "middle", "small", "middle"]


def test_own_prices_apply_only_to_their_deployment(write_file):
    def build_priced_config(usd_per_token):
        prices = {"input_cost_per_token": usd_per_token, "output_cost_per_token": usd_per_token}
        return build_config(build_deployment("chat", "openai/gpt-5-mini", **prices))

    paths = [write_file(f"{n}.yaml", build_priced_config(n * 1e-5)) for n in (1, 2)]
    log_path = write_file("log.jsonl", build_log(model="gpt-5-mini"))
    costs_usd = (
        routecli.compare([*paths, "gpt-5-mini"], log_path)
        .ledger()
        .groupby("policy", observed=True)
        .cost_usd.sum()
    )
    assert costs_usd["1"] == pytest.approx(0.011)
    assert costs_usd["2"] == pytest.approx(0.022)
    assert costs_usd["gpt-5-mini"] < 0.005


def test_base_model_prices_an_azure_deployment(write_file):
    deployment = build_deployment("chat", "azure/production-7", {"base_model": "azure/gpt-5-mini"})
    paths = [write_file("config.yaml", build_config(deployment)), "azure/gpt-5-mini"]
    calls = routecli.compare(paths, write_file("log.jsonl", build_log(model="gpt-5-mini"))).ledger()
    config_calls = calls.query("policy == 'config'")
    assert list(config_calls.provider) == ["azure"]
    assert list(config_calls.cost_usd) == list(calls.query("policy == 'azure/gpt-5-mini'").cost_usd)


def test_call_slower_than_the_timeout_falls_back(replay_calls):
    config = build_config(
        build_deployment("chat", "middle", timeout=2), BACKUP, num_retries=0, fallbacks=FALLBACKS
    )
    log = build_log(2, latency_ms=1000)
    log[1]["latency_ms"] = 5000
    calls = replay_calls(config, log)
    assert list(calls.status) == ["ok", "timeout", "ok"]
    assert list(calls.latency_ms)[:2] == [1000, 2000]


def test_cooldown_ends_after_cooldown_time(replay_calls):
    config = build_config(SMALL, BACKUP, fallbacks=FALLBACKS, allowed_fails=0, cooldown_time=2.5)
    calls = replay_calls(config, build_log(4), [{"model": "small", "error": 503}])
    assert list_models_by_task(calls) == [
        ["small", "other"],
        ["other"],
        ["other"],
        ["small", "other"],
    ]


def test_pre_call_check_skips_a_deployment_without_calling_it(replay_calls):
    config = build_config(
        build_deployment("chat", "small", {"max_input_tokens": 1000}),
        BACKUP,
        enable_pre_call_checks=True,
        context_window_fallbacks=FALLBACKS,
    )
    log = build_log(2)
    log[1]["input_tokens"] = 1001
    assert list_models_by_task(replay_calls(config, log)) == [["small"], ["other"]]


@pytest.mark.parametrize("window_size", [1, 7, 64])
def test_calls_do_not_depend_on_the_window_size(window_size, write_file, models):
    config = build_config(SMALL, build_deployment("chat", "middle"), BACKUP, fallbacks=FALLBACKS)
    faults = {"faults": [{"model": "small", "error": 503, "rate": 0.6}]}
    options = {"models": models, "faults": write_file("faults.yaml", faults)}
    context = load_run_context([config], write_file("log.jsonl", build_log(200, 0.7)), options)

    def list_calls(engine):
        ledger = engine.run_policy(context.policies[0])
        calls = ledger.calls
        names = [ledger.models[code].name for code in calls.model]
        return sorted(zip(calls.task.tolist(), names, calls.status.tolist(), strict=True))

    expected = list_calls(context.engine)
    assert len(expected) > 200
    assert list_calls(replace(context.engine, window_size=window_size)) == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("chat", ["low", "high"]), ("forced", ["minimal"] * 2)]
)
def test_callers_effort_overrides_a_deployment_but_not_a_tier(name, expected, write_file, models):
    tier = {"model_name": "chat", "litellm_params": {"reasoning_effort": "minimal"}}
    tiers = dict.fromkeys(["SIMPLE", "MEDIUM", "COMPLEX", "REASONING"], tier)
    config = build_config(
        build_deployment("chat", "middle", reasoning_effort="low"),
        build_deployment(
            "forced", "auto_router/complexity_router", complexity_router_config={"tiers": tiers}
        ),
    )
    output_tokens = {"minimal": 10, "low": 20, "high": 100}
    outcomes = [
        {
            "model": "middle",
            "reasoning_effort": effort,
            "input_tokens": 1000,
            "output_tokens": output_tokens[effort],
        }
        for effort in ("minimal", "low")
    ]
    log = build_log(2, requested_model=name, outcomes=outcomes)
    log[1]["reasoning_effort"] = "high"
    calls = routecli.simulate(config, write_file("log.jsonl", log), models=models).ledger()
    assert list(calls.query("policy == 'policy'").output_tokens) == [
        output_tokens[e] for e in expected
    ]


def test_unserved_name_fails_without_a_call(write_file, models):
    log = build_log(2)
    log[1]["requested_model"] = "retired"
    result = routecli.simulate(build_config(SMALL), write_file("log.jsonl", log), models=models)
    run = result.figures.policies[0]
    assert (run.calls, run.failed_tasks) == (1, 1)


def test_task_without_requested_model_uses_the_group_of_its_model(replay_calls):
    config = build_config(SMALL, BACKUP)
    assert list(replay_calls(config, build_log(requested_model=None, model="other")).model) == [
        "other"
    ]
    with pytest.raises(InputError, match="requested_model"):
        replay_calls(config, build_log(requested_model=None, model="middle"))


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        (build_config(SMALL, SMALL, routing_strategy="least-busy"), "routing_strategy"),
        (build_config(SMALL, routing_strategy="round-robin"), "routing_strategy"),
        (build_config(SMALL, content_policy_fallbacks=FALLBACKS), "content_policy_fallbacks"),
        (
            build_config(build_deployment("chat", "small", tags=["a"]), enable_tag_filtering=True),
            "enable_tag_filtering",
        ),
        (
            build_config(
                build_deployment("chat", "small", rpm=5),
                optional_pre_call_checks=["enforce_model_rate_limits"],
            ),
            "enforce_model_rate_limits",
        ),
        (build_config(build_deployment("chat", "small", max_budget=5)), "max_budget"),
        (build_config(build_deployment("chat", "auto_router/semantic")), "auto_router/semantic"),
        (build_config(build_deployment("*", "*", input_cost_per_token=1)), "input_cost_per_token"),
        (build_config(SMALL, fallbacks=[{"a": ["b"], "c": ["d"]}]), "fallback"),
        (build_config(SMALL) | {"include": ["more.yaml"]}, "include"),
        ({"router_settings": {}}, "model_list"),
    ],
)
def test_unsupported_setting_is_named(config, setting, replay_calls):
    with pytest.raises(InputError, match=rf"config\.yaml:\d+: .*{setting}"):
        replay_calls(config)


def test_unrelated_settings_are_ignored_and_nothing_is_imported(
    replay_calls, write_file, monkeypatch, tmp_path
):
    write_file("proxy_hooks.py", "open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    config = build_config(SMALL, routing_strategy="latency-based-routing", redis_host="cache")
    config["litellm_settings"] = {"callbacks": "proxy_hooks.handler", "set_verbose": True}
    config["general_settings"] = {"custom_auth": "proxy_hooks.authenticate"}
    assert list(replay_calls(config).model) == ["small"]
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    "deployment",
    [
        {"model_name": "chat", "litellm_params": SECRET},
        build_deployment("chat", "small", api_key=[SECRET]),
        build_deployment("chat", "os.environ/TEST_SECRET"),
        build_deployment("chat", "small", rpm="os.environ/TEST_SECRET"),
    ],
)
def test_error_does_not_quote_a_key(deployment, replay_calls, monkeypatch):
    monkeypatch.setenv("TEST_SECRET", SECRET)
    with pytest.raises(InputError) as error:
        replay_calls(build_config(deployment))
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    ("model_name", "command"),
    [
        ("chat", "record log.jsonl -m openai/local-chat --models config.yaml"),
        ("chat", "simulate config.yaml log.jsonl --live --baseline openai/local-chat"),
        ("*", "simulate config.yaml log.jsonl --live --baseline middle"),
    ],
)
def test_live_call_uses_the_deployments_endpoint_key_and_parameters(
    model_name, command, cli, write_file, models, monkeypatch
):
    monkeypatch.setenv("TEST_SECRET", SECRET)
    write_file("log.jsonl", build_log(prompt="hello", response="hi", input_tokens=8))
    write_file(
        "prices.yaml",
        {"models": {"openai/local-chat": {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}}},
    )
    with Loopback() as server:
        monkeypatch.setenv("TEST_URL", server.url)
        params = {
            "api_base": "os.environ/TEST_URL",
            "api_key": "os.environ/TEST_SECRET",
            "temperature": 0.25,
        }
        model = f"openai/local-{model_name}"
        write_file("config.yaml", build_config(build_deployment(model_name, model, **params)))
        result = cli(f"{command} --models models.yaml --models prices.yaml --budget 1 --yes")
    (request,) = server.requests
    assert (request.model, request.key, request.body["temperature"]) == ("local-chat", SECRET, 0.25)
    assert SECRET not in result.output


def test_runtime_router_rejects_a_config(models):
    with pytest.raises(InputError, match="LiteLLM"):
        routecli.load_policy(build_config(SMALL), models=models)


def test_config_as_models_file_reprices_the_recorded_calls(write_file):
    prices = {"input_cost_per_token": 1e-5, "output_cost_per_token": 2e-5}
    path = write_file(
        "config.yaml", build_config(build_deployment("chat", "openai/gpt-5-mini", **prices))
    )
    result = routecli.simulate(
        path, write_file("log.jsonl", build_log(model="gpt-5-mini")), models=path
    )
    assert result.figures.recorded.cost_usd == pytest.approx(0.012)
    assert result.figures.policies[0].cost_usd == pytest.approx(0.012)


def test_unset_api_base_variable_does_not_select_the_default_host(monkeypatch):
    monkeypatch.delenv("TEST_URL", raising=False)
    params = {"api_base": "os.environ/TEST_URL", "api_key": "os.environ/TEST_SECRET"}
    config = build_config(build_deployment("chat", "openai/gpt-5-mini", **params))
    policy, catalog = load_policy_and_catalog(config, {})
    (route,) = policy.iter_model_routes()
    endpoint = EndpointRegistry(catalog, 100, [route]).get_endpoint(route)
    with pytest.raises(InputError, match="base_url"):
        _ = endpoint.litellm_arguments
