"""Builders of LiteLLM configs and gateway logs."""

START_S = 1_796_904_000  # The start of a clock minute.


def build_deployment(model_name, model, model_info=None, **params):
    deployment = {"model_name": model_name, "litellm_params": {"model": model, **params}}
    return deployment | ({"model_info": model_info} if model_info else {})


def build_config(*deployments, **router_settings):
    return {"model_list": list(deployments), "router_settings": router_settings}


def build_log(task_count=1, step_s=1, **fields):
    """Build `task_count` rows that request `chat`, with 1,000 input and 100 output tokens."""
    defaults = {
        "requested_model": "chat",
        "model": "middle",
        "input_tokens": 1000,
        "output_tokens": 100,
    }
    return [
        {"id": f"{index:04}", "timestamp": START_S + index * step_s, **defaults, **fields}
        for index in range(task_count)
    ]
