from pathlib import Path

import pytest

from tests.loopback import Loopback, Reply

PROVIDER_KEY_VARIABLES = (
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "GROQ_API_KEY",
    "GEMINI_API_KEY",
)
SECRET = "s3cret-0123456789"
SIMULATE_COMMAND = "simulate policy.yaml tasks.jsonl --live --budget 1"


def read_all_files_except_policy():
    return "".join(path.read_text() for path in Path().iterdir() if path.stem != "policy")


@pytest.mark.parametrize(
    "model", ["gpt-4o-mini", "claude-haiku-4-5", "groq/llama-3.3-70b-versatile", "gemini-2.5-flash"]
)
def test_provider_key_is_not_sent_to_a_base_url(model, server, write_tasks, write_file, cli):
    write_tasks(1)
    base_url = f"{server.root}/api.groq.com/openai/v1"
    write_file("policy.yaml", {"model": model, "base_url": base_url})
    cli(f"{SIMULATE_COMMAND} --budget 100", env=dict.fromkeys(PROVIDER_KEY_VARIABLES, SECRET))
    (request,) = server.requests
    assert SECRET not in f"{request.path}{request.headers}{request.body}"


def test_api_key_env_selects_the_key(protocol, server, write_tasks, write_file, cli):
    write_tasks(1)
    write_file("policy.yaml", {"model": "small", "api_key_env": "OPENAI_API_KEY"})
    assert "OPENAI_API_KEY" in cli(SIMULATE_COMMAND, env={"OPENAI_API_KEY": f"{SECRET}\n"}).stderr
    assert server.requests[0].key == SECRET


@pytest.mark.parametrize("uses_like", [False, True])
def test_model_key_is_not_sent_to_an_overriding_base_url(
    uses_like, write_models, server, write_tasks, write_file, cli
):
    write_models(small={"api_key_env": "OUR_KEY"})
    write_tasks(1)
    base_url = f"{server.root}/other/v1"
    if uses_like:
        policy = {"model": "copy", "models": {"copy": {"like": "small", "base_url": base_url}}}
    else:
        policy = {"model": "small", "base_url": base_url}
    write_file("policy.yaml", policy)
    cli(SIMULATE_COMMAND, env={"OUR_KEY": SECRET})
    assert server.requests[0].key != SECRET


def test_provider_key_is_sent_to_the_displayed_host(server, write_tasks, cli):
    write_tasks(1)
    environment = {"ANTHROPIC_API_KEY": SECRET, "ANTHROPIC_API_BASE": server.root}
    result = cli("record tasks.jsonl --model claude-haiku-4-5 --budget 100", env=environment)
    assert f"sent to 127.0.0.1:{server.server_port}" in result.stderr
    assert server.requests[0].key == SECRET
    assert server.requests[0].model == "claude-haiku-4-5"


@pytest.mark.parametrize("key", [None, " "])
def test_missing_key_is_an_error_before_any_call(
    key, write_models, server, write_tasks, write_file, cli
):
    write_models(large={"api_key_env": "OUR_KEY"})
    write_tasks(5)
    steps = [{"route": "small", "accept": {"regex": "answer"}}, "large"]
    write_file("policy.yaml", {"cascade": steps, "baseline": "small"})
    assert "large requires OUR_KEY" in cli(SIMULATE_COMMAND, 2, env={"OUR_KEY": key}).stderr
    command = "record tasks.jsonl --model small --judge gpt-4o-mini --budget 1"
    environment = {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": server.url}
    assert "requires OPENAI_API_KEY" in cli(command, 2, env=environment).stderr
    assert not server.requests


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_policy_key_in_a_response_is_redacted(status, server, write_tasks, write_file, cli):
    write_tasks(1)
    write_file("policy.yaml", {"model": "small", "api_key": SECRET})
    server.answer = lambda request: Reply(
        f"Hi {request.key}", status=status, message=f"Bad {request.key}\x1b[2J"
    )
    result = cli(f"{SIMULATE_COMMAND} --retries 0 --ledger ledger.csv", 0 if status == 200 else 3)
    all_output = result.output + read_all_files_except_policy()
    assert "[key]" in all_output
    assert SECRET not in all_output
    assert "\x1b" not in all_output


def test_key_given_as_api_key_env_is_not_printed(write_models, write_tasks, run_record):
    write_models(small={"api_key_env": "sk-live-0123456789"})
    write_tasks(1)
    assert "0123456789" not in run_record(exit_code=2).output


@pytest.mark.parametrize("base_url", [None, "127.0.0.1/v1"])
def test_missing_or_invalid_base_url_is_an_error(base_url, write_models, write_tasks, run_record):
    write_tasks(1)
    write_models(small={"base_url": base_url})
    stderr = run_record(exit_code=2).stderr
    assert "base_url" in stderr
    assert "small" in stderr


def test_provider_key_in_an_error_is_redacted(server, write_tasks, cli):
    write_tasks(1)
    server.answer = lambda request: Reply(status=401, message=f"Wrong key: {request.key}")
    environment = {"OPENAI_API_KEY": SECRET, "OPENAI_BASE_URL": server.url}
    result = cli("record tasks.jsonl --model gpt-5-mini --budget 100", 3, env=environment)
    assert "Wrong key: [key]" in result.stderr


def test_json_escaped_key_is_redacted(write_models, server, write_tasks, run_record):
    write_models(small={"litellm_model": "anthropic/small", "api_key_env": "OUR_KEY"})
    write_tasks(1)
    server.queue_replies(
        Reply(status=401, raw=rb'{"error": {"message": "\u9519 abc\/0123456789"}}')
    )
    assert "错 [key]" in run_record(exit_code=3, env={"OUR_KEY": "abc/0123456789"}).stderr


def test_redirect_is_not_followed(protocol, server, write_tasks, run_record):
    write_tasks(3)
    with Loopback() as target_server:
        server.answer = lambda request: Reply(
            status=307, headers={"location": target_server.root + request.path}
        )
        assert "the server redirects" in run_record(exit_code=3).stderr
    assert len(server.requests) == 1
    assert not target_server.requests
