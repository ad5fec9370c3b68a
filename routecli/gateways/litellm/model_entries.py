"""Reads a LiteLLM config as a `--models` file, so that `record` can call its deployments."""

from routecli.base.yaml_document import YamlDocument
from routecli.catalog.sources.user_models import ModelSpec
from routecli.gateways.litellm.config import LiteLLMConfig
from routecli.gateways.litellm.deployment_targets import DeploymentTargets
from routecli.gateways.litellm.model_groups import GroupMember


def build_model_entries(document: YamlDocument) -> dict[str, ModelSpec]:
    """Build an entry for each model in the config `document`, from its first deployment."""
    config = document.parse_as(LiteLLMConfig)
    targets = DeploymentTargets(config, document)
    entries: dict[str, ModelSpec] = {}
    for index, deployment in enumerate(config.model_list):
        if deployment.is_pattern or deployment.is_auto_router:
            continue
        route = targets.get_route(GroupMember(index, deployment.litellm_params.model))
        priced_spec = targets.model_specs.get(route.model, ModelSpec())
        endpoint = {
            "litellm_model": route.litellm_model if "/" in route.litellm_model else None,
            "base_url": route.base_url,
            "api_key_env": route.api_key_env,
            "params": route.params,
        }
        fields = priced_spec.model_dump(exclude_unset=True)
        fields |= {key: value for key, value in endpoint.items() if value is not None}
        entries.setdefault(route.model, ModelSpec.model_validate(fields))
        # A deployment with its own prices also overrides the model that it is named after.
        if fields.get("like") == route.litellm_model:
            del fields["like"]
        entries.setdefault(route.litellm_model, ModelSpec.model_validate(fields))
    return entries
