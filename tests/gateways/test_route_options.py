"""Exported route options: what reaches a loopback server through litellm.Router."""

import asyncio

import pytest

import routecli
from tests.gateways.test_litellm_exporter import load_router, server  # noqa: F401
from tests.loopback import Reply

pytestmark = pytest.mark.filterwarnings("ignore:Items .* on TypedDict")  # Emitted by litellm.

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
LOW_EFFORT = {"model": "gpt-5", "reasoning_effort": "low"}


@pytest.fixture
def send_request(load_router, server):  # noqa: F811
    """Return a function that sends one request through an exported route, and lists the bodies."""

    def send(route, **caller_params):
        routes = [route, *route.get("fallback", ())]
        for model_route in routes:
            model_route["base_url"] = server.url
        server.answer = lambda _: Reply(status=503)
        completion = load_router(route).acompletion("p", MESSAGES, **caller_params)
        with pytest.raises(Exception, match=r"503|ServiceUnavailable"):
            asyncio.run(completion)
        return [request.body for request in server.requests]

    return send


def test_effort_and_tier_replace_those_of_caller(send_request):
    route = LOW_EFFORT | {"service_tier": "flex"}
    (body,) = send_request(route, reasoning_effort="high", service_tier="priority")
    assert (body["reasoning_effort"], body["service_tier"]) == ("low", "flex")


def test_fallback_receives_its_own_effort(send_request):
    route = LOW_EFFORT | {"fallback": [{"model": "o3", "reasoning_effort": "medium"}]}
    bodies = send_request(route, reasoning_effort="high")
    assert [(body["model"], body["reasoning_effort"]) for body in bodies] == [
        ("gpt-5", "low"),
        ("o3", "medium"),
    ]


def test_params_replace_those_of_caller(send_request):
    (body,) = send_request({"model": "gpt-4o", "params": {"temperature": 0}}, temperature=1)
    assert body["temperature"] == 0


def test_default_cache_lifetime_adds_breakpoints(send_request, write_file, server):  # noqa: F811
    model = {"like": "claude-sonnet-4-6", "litellm_model": "anthropic/claude-sonnet-4-6"}
    write_file("models.yaml", {"models": {"cached": model}})
    (body,) = send_request({"model": "cached", "cache_ttl": "5m"})
    assert body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert body["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("gateway", "route", "key"),
    [
        ("litellm", {"model": "gpt-5", "service_tier": "batch"}, "service_tier"),
        ("litellm", {"model": "claude-sonnet-4-6", "cache_ttl": "1h"}, "cache_ttl"),
        ("litellm", {"model": "claude-sonnet-4-6", "cache_ttl": "none"}, "cache_ttl"),
        ("litellm", LOW_EFFORT | {"fallback": "gpt-4o"}, "reasoning_effort"),
        (
            "litellm",
            {"split": [{"weight": 1, "route": LOW_EFFORT}, {"weight": 1, "route": "o3"}]},
            "reasoning_effort",
        ),
        (
            "litellm",
            {
                "rules": [
                    {"match": {"contains": "a b"}, "route": LOW_EFFORT},
                    {"match": {}, "route": "o3"},
                ]
            },
            "reasoning_effort",
        ),
        ("open-multi-agent", LOW_EFFORT, "reasoning_effort"),
        ("open-multi-agent", {"model": "recorded", "cache_ttl": "1h"}, "cache_ttl"),
    ],
)
def test_option_that_would_not_take_effect_is_rejected(gateway, route, key):
    with pytest.raises(routecli.InputError, match=f"`{key}`: "):
        routecli.export(route, gateway)
