"""Selects the parser for a POLICY or `--models` file, which may be a gateway's own config."""

from routecli.base.yaml_document import YamlDocument
from routecli.catalog.sources.user_models import ModelsFile, ModelSpec
from routecli.policy.loading import parse_policy_document
from routecli.policy.spec import Policy
lazy from routecli.gateways.litellm.model_entries import build_model_entries
lazy from routecli.gateways.litellm.route import build_litellm_policy

# The last three identify a config that lacks `model_list`, so that the error names that key.
_LITELLM_SECTIONS = ("model_list", "router_settings", "litellm_settings", "general_settings")


def is_litellm_config(document: YamlDocument) -> bool:
    """Return whether `document` is a LiteLLM proxy config."""
    content = document.content
    return isinstance(content, dict) and any(key in content for key in _LITELLM_SECTIONS)


def parse_any_policy_document(document: YamlDocument, default_name: str) -> Policy:
    """Parse `document`, a policy or a LiteLLM config, which is `default_name` if it is unnamed."""
    if is_litellm_config(document):
        return build_litellm_policy(document, default_name)
    return parse_policy_document(document, default_name)


def parse_any_models_document(document: YamlDocument) -> dict[str, ModelSpec]:
    """Return the `models:` entries of `document`, a `--models` file or a LiteLLM config."""
    if is_litellm_config(document):
        return build_model_entries(document)
    return document.parse_as(ModelsFile).models
