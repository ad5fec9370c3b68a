"""The worked example of docs/export.md, with a real `litellm.Router` and a loopback provider."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.loopback import Reply
from tests.test_docs import extract_code_blocks

REQUESTS_PER_GROUP = 40


def answer_request(request):
    """Answer as a synthetic provider, on which the small model fails only at code review."""
    if request.prompt.startswith(("Summarize", "Review")):
        is_wrong = request.model == "gpt-5-mini" and request.prompt.startswith("Review")
        return Reply("WRONG" if is_wrong else "CORRECT", input_tokens=12, output_tokens=200)
    first_answer, second_answer = re.findall("WRONG|CORRECT", request.prompt)[-2:]
    if first_answer == second_answer:
        return "TIE"
    return "A" if first_answer == "CORRECT" else "B"


def build_requests(first_number):
    return [
        {"model": group, "messages": [{"role": "user", "content": f"{verb} item {number}."}]}
        for number in range(first_number, first_number + REQUESTS_PER_GROUP)
        for group, verb in (("chat", "Summarize"), ("review", "Review"))
    ]


@pytest.fixture
def documented_commands(repository, server, write_file):
    """Write the example's config, on `server`, and return its commands by subcommand."""
    page = repository / "docs" / "export.md"
    (config,) = [text for text in extract_code_blocks(page, "yaml") if "model_list" in text]
    local_key = f"api_key: test\n      api_base: {server.url}"
    write_file("config.yaml", config.replace("api_key: os.environ/OPENAI_API_KEY", local_key))
    models = {name: {"like": name, "base_url": server.url} for name in ("gpt-5", "gpt-5-mini")}
    write_file("models.yaml", {"models": models})
    write_file("routecli.yaml", {"models": "models.yaml"})
    script = "".join(extract_code_blocks(page, "sh")).replace("\\\n", "")
    commands = re.findall(r"^routecli ((\w+) .*)$", script, re.MULTILINE)
    return {subcommand: command for command, subcommand in commands}


def test_deployed_policy_meets_its_forecast(documented_commands, server, send_traffic, cli):
    server.answer = answer_request
    send_traffic("config.yaml", build_requests(0), "before.jsonl")
    assert "routecli record before.jsonl" in cli(documented_commands["recommend"]).stdout
    cli(documented_commands["record"])
    cli(documented_commands["optimize"])
    cli(documented_commands["export"])
    cli(documented_commands["simulate"])

    server.requests.clear()
    send_traffic("new.yaml", build_requests(REQUESTS_PER_GROUP), "after.jsonl")
    routes = Counter((request.prompt.split()[0], request.model) for request in server.requests)
    assert routes == {
        ("Summarize", "gpt-5-mini"): REQUESTS_PER_GROUP,
        ("Review", "gpt-5"): REQUESTS_PER_GROUP,
    }
    verify_command = documented_commands["verify"] + " --format json"
    verification = json.loads(cli(verify_command).stdout)["verification"]
    assert verification["status"] == "pass"
    assert verification["actual_cost_per_task_usd"] == pytest.approx(
        verification["forecast_cost_per_task_usd"], rel=0.02
    )

    # If the new config is not deployed, the logs are as before, and the forecast is missed.
    Path("before.jsonl").replace("after.jsonl")
    verification = json.loads(cli(verify_command, exit_code=1).stdout)["verification"]
    assert (verification["status"], verification["main_cause"]) == ("fail", "model_mix")
