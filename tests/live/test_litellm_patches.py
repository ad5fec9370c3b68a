import logging
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import routecli
from routecli.live import litellm_patches
from routecli.live.litellm_patches import import_litellm, patch_litellm
from tests.loopback import Reply

TIMEOUT_S = 60


@pytest.fixture
def patch_targets():
    """The class that owns each patched attribute."""
    litellm = import_litellm()
    logging_class = litellm.litellm_core_utils.litellm_logging.Logging
    return {
        "single_connection_request": litellm.llms.custom_httpx.http_handler.AsyncHTTPHandler,
        "response_cost_calculator": logging_class,
        "async_success_handler": logging_class,
        "_build_redirect_request": sys.modules["httpx"].AsyncClient,
    }


def get_patched_state(patch_targets):
    attributes = {name: getattr(target, name, None) for name, target in patch_targets.items()}
    return attributes | {
        "is_logger_disabled": logging.getLogger("LiteLLM").disabled,
        "warning_filters": list(warnings.filters),
    }


@pytest.fixture
def fail_after_first_request(write_models, write_tasks, monkeypatch):
    """Raise a connection error after the server has processed, and billed, the first request."""
    import_litellm()
    httpx = sys.modules["httpx"]
    send = httpx.AsyncClient.send
    sent_requests = []

    async def send_and_fail_once(client, request, **kwargs):
        response = await send(client, request, **kwargs)
        sent_requests.append(request)
        if len(sent_requests) == 1:
            raise httpx.ConnectError("connection reset")
        return response

    monkeypatch.setattr(httpx.AsyncClient, "send", send_and_fail_once)
    write_models(small={"litellm_model": "anthropic/small"})
    write_tasks(1)


def test_request_is_not_resent_after_a_connection_error(
    fail_after_first_request, server, run_record_json
):
    result = run_record_json("--retries 0", 3)
    assert len(server.requests) == 1
    assert result["doubtful_usd"] > 0


def test_litellm_resends_without_the_guard(
    fail_after_first_request, patch_targets, server, run_record, monkeypatch
):
    """Control for the test above. It fails if litellm no longer resends through this method."""
    original_method = patch_targets["single_connection_request"].single_connection_request
    monkeypatch.setattr(litellm_patches, "_reject_resend", original_method)
    run_record("--retries 0")
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "attribute",
    [
        "single_connection_request",
        "response_cost_calculator",
        "async_success_handler",
        "_build_redirect_request",
    ],
)
def test_missing_attribute_is_an_error_before_any_call(
    attribute, patch_targets, server, write_tasks, run_record, monkeypatch
):
    for owner in patch_targets[attribute].__mro__:
        if attribute in vars(owner):
            monkeypatch.delattr(owner, attribute)
    original_state = get_patched_state(patch_targets)
    with pytest.raises(routecli.InputError, match=attribute), patch_litellm():
        pass
    assert get_patched_state(patch_targets) == original_state
    write_tasks(1)
    assert attribute in run_record(exit_code=2).stderr
    assert not server.requests


def test_missing_class_is_an_error(patch_targets, monkeypatch):
    monkeypatch.delattr(import_litellm().llms.custom_httpx.http_handler, "AsyncHTTPHandler")
    with pytest.raises(routecli.InputError, match="AsyncHTTPHandler"), patch_litellm():
        pass


@contextmanager
def run_in_thread(function, *args):
    with ThreadPoolExecutor(max_workers=1) as executor:
        yield executor.submit(function, *args)


def test_overlapping_runs_keep_the_patches_until_the_last_one_ends(
    patch_targets, server, write_tasks
):
    write_tasks(1)
    models = ("small", "medium")
    has_arrived = {model: threading.Event() for model in models}
    may_respond = {model: threading.Event() for model in models}

    def wait_and_reply(request):
        has_arrived[request.model].set()
        may_respond[request.model].wait(TIMEOUT_S)
        return Reply()

    def record_model(model):
        live = routecli.Live(budget_usd=10, retries=0)
        return routecli.record(
            model, "tasks.jsonl", live, f"{model}.jsonl", models="models.yaml", workers=1
        )

    # A first run completes the lazy imports, which may add warning filters.
    assert record_model("large").is_complete
    server.answer = wait_and_reply
    original_state = get_patched_state(patch_targets)
    original_environment = dict(os.environ)
    with run_in_thread(record_model, "small") as first_run:
        assert has_arrived["small"].wait(TIMEOUT_S)
        with run_in_thread(record_model, "medium") as second_run:
            assert has_arrived["medium"].wait(TIMEOUT_S)
            may_respond["small"].set()
            assert first_run.result(TIMEOUT_S).is_complete
            state_during_second_run = get_patched_state(patch_targets)
            may_respond["medium"].set()
            assert second_run.result(TIMEOUT_S).is_complete
    assert all(state_during_second_run[name] != value for name, value in original_state.items())
    assert get_patched_state(patch_targets) == original_state
    assert dict(os.environ) == original_environment
    assert [request.model for request in server.requests] == ["large", "small", "medium"]
