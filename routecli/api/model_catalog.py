"""Loading of the model catalog, with the user's own models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from routecli.api.options import RunOptions, to_string_list
from routecli.base.yaml_document import build_yaml_document, read_yaml_document
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.sources.user_models import ModelsFile
lazy from routecli.gateways.policy_documents import parse_any_models_document
lazy from routecli.policy.spec import Policy


def load_catalog(options: RunOptions, policies: Sequence[Policy] = ()) -> ModelCatalog:
    """Build a catalog with the `models` option and the `models:` blocks of `policies`."""
    catalog = ModelCatalog()
    models = options.get("models", ())
    if isinstance(models, Mapping):
        document = build_yaml_document({"models": models}, "models")
        catalog.add_models(document.parse_as(ModelsFile).models, document)
    else:
        for path in to_string_list(models):
            document = read_yaml_document(Path(path))
            catalog.add_models(parse_any_models_document(document), document)
    for policy in policies:
        catalog.add_models(policy.spec.models, policy.document)
    return catalog
