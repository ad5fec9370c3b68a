"""`optimize --gateway`: the written policy can be applied to a LiteLLM config."""

import pytest
import yaml

import routecli

GROUP_NAMES = ("chat", "review")


@pytest.fixture
def gateway_log(write_file, models):
    """Write a log in which `small` fails on `review`, and on the `hard` tasks of `chat`."""
    call = {"input_tokens": 1000, "output_tokens": 100}
    tasks = []
    for index in range(600):
        group_name = GROUP_NAMES[index % 2]
        is_hard = group_name == "review" or index % 100 == 0
        category = "hard" if is_hard else "easy"
        task = {"requested_model": group_name, "category": category, "model": "large", "score": 1}
        outcome = call | {"model": "small", "score": int(not is_hard)}
        tasks.append(call | task | {"prompt": f"{category} {index}", "outcomes": [outcome]})
    return write_file("log.jsonl", tasks)


def test_policy_uses_only_fields_that_gateway_reads(gateway_log, write_file, cli):
    command = "optimize log.jsonl --models models.yaml --min-quality 95% -o policy.yaml"
    deployments = [
        {"model_name": name, "litellm_params": {"model": "acme/large"}}
        for name in (*GROUP_NAMES, "unlogged")
    ]
    write_file("config.yaml", {"model_list": deployments})
    export_command = "export policy.yaml --to litellm --base config.yaml --models models.yaml"
    cli(f"{command} --kind rules")
    assert "`category`: " in cli(export_command, exit_code=2).stderr

    cli(f"{command} --gateway litellm")
    cli(f"{export_command} -o new.yaml")
    with open("new.yaml") as file:
        deployments = yaml.safe_load(file)["model_list"]
    models = [deployment["litellm_params"]["model"] for deployment in deployments]
    assert models == ["bolt/small", "acme/large", "acme/large"]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"gateway": "portkey"}, "portkey"),
        ({"gateway": "litellm", "kind": "learned"}, "learned"),
        ({"gateway": "litellm", "where": {"category": "easy"}}, "category"),
    ],
)
def test_inexpressible_search_is_rejected(gateway_log, models, arguments, expected_text):
    with pytest.raises(routecli.InputError, match=expected_text):
        routecli.find_policy(gateway_log, models=models, **arguments)
