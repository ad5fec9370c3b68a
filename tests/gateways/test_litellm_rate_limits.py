"""A LiteLLM config under rate limits, compared with the equivalent native policy."""

from random import Random

import pytest

from routecli.base.yaml_document import read_yaml_document
from routecli.gateways.litellm.route import build_litellm_policy
from tests.builders import build_engine, build_price_entry, replay_to_ledger
from tests.replay.test_rate_limit_properties import generate_plain_tasks

MODELS = {
    "large": build_price_entry(10, 50, provider="north", limits={"rpm": 12, "tpm": 5000}),
    "backup": build_price_entry(
        2, 10, provider="west", limits={"rpm": 5, "algorithm": "fixed_window"}
    ),
}
CONFIG = {
    "model_list": [{"model_name": name, "litellm_params": {"model": name}} for name in MODELS],
    "router_settings": {
        "fallbacks": [{"large": ["backup"]}],
        "num_retries": 0,
        "disable_cooldowns": True,
    },
}


@pytest.mark.parametrize("window_size", [1000, 7])
@pytest.mark.parametrize("faults", [[], [{"model": "large", "error": 503, "rate": 0.3}]])
def test_config_fails_over_after_rate_limit(write_file, faults, window_size):
    tasks = list(generate_plain_tasks(Random(0), 200))
    policy = build_litellm_policy(read_yaml_document(write_file("config.yaml", CONFIG)), "config")
    ledger = build_engine(tasks, policy, MODELS, faults, window_size=window_size).run_policy(policy)
    expected = replay_to_ledger(tasks, {"model": "large", "fallback": "backup"}, MODELS, faults)
    columns = ["task", "model", "status"]
    assert ledger.to_frame()[columns].values.tolist() == (
        expected.to_frame()[columns].values.tolist()
    )
    assert ledger.rate_limit_usage["west", "backup"].rejected_calls > 0
