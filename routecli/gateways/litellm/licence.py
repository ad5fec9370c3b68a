"""Detection of a config that the LiteLLM proxy starts only with an enterprise licence."""

from collections.abc import Iterable, Mapping
from typing import Any

from routecli.base.formatting import format_list

_CUSTOMIZATION_KEYS = ("tier_definitions", "classification_prompt", "classification_examples")


def list_licence_notes(deployments: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return a note if more than one of `deployments` is a customized complexity router."""
    group_names = []
    for deployment in deployments:
        router_config = deployment["litellm_params"].get("complexity_router_config")
        if isinstance(router_config, dict) and any(map(router_config.get, _CUSTOMIZATION_KEYS)):
            group_names.append(f"`{deployment['model_name']}`")
    if len(group_names) <= 1:
        return []
    return [
        "The LiteLLM proxy starts this config only with an enterprise licence that has the "
        "`auto_router` feature. Without one it allows a single classifier with its own labels, and "
        f"the config has {len(group_names)}: {format_list(group_names)}."
    ]
