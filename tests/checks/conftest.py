import json

import pytest


@pytest.fixture
def check_policy(cli, write_file, models):
    """Return a function that runs `routecli check` and returns the findings in its JSON."""

    def run_check(policy, tasks=None, exit_code=0):
        arguments = ["check", write_file("p.yaml", policy)]
        if tasks:
            arguments.append(write_file("log.jsonl", tasks))
        result = cli([*arguments, "--models", models, "--format", "json"], exit_code)
        return json.loads(result.stdout)["findings"]

    return run_check
