"""Checks the options on a policy's routes against what their models offer."""

from collections.abc import Iterable, Sequence

from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_list
from routecli.catalog.call_options import CallOptions, split_effort_suffix
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.policy.offered_options import (
    configure_model,
    describe_unoffered_option,
    find_unoffered_options,
    list_reasoning_efforts,
)
from routecli.policy.spec import Policy


def validate_route_options(
    policy: Policy, catalog: ModelCatalog, logged_models: Sequence[ModelInfo] = ()
) -> None:
    """Raise `InputError` if a route of `policy` sets a value that its model does not offer.

    A value on `recorded` is an error only if none of `logged_models` offers it.
    """
    for route in policy.iter_leaf_routes():
        if not route.options:
            continue
        models = logged_models
        if not route.is_recorded:
            models = [catalog.resolve_model(route.model, route.provider)]
        # A model with no prices is reported as an unknown model.
        models = [model for model in models if model.prices]
        for key, value in route.options.to_policy_keys().items():
            if models and all(key in find_unoffered_options(m, route.options) for m in models):
                message = describe_unoffered_option(models[0], key, value)
                if len(models) > 1:
                    message = f"no recorded model offers `{key}: {value}`. For example, {message}"
                raise InputError(f"{policy.locate_value(key)}: {message}")


def resolve_qualified_model(name: str, catalog: ModelCatalog) -> ModelInfo:
    """Resolve `name` from a `--model` flag, and validate and apply any `:effort=` suffix."""
    model_name, effort = split_effort_suffix(name)
    model = catalog.resolve_model(model_name)
    if effort is None:
        return model
    if effort not in list_reasoning_efforts(model):
        message = describe_unoffered_option(model, "reasoning_effort", effort)
        raise InputError(f"--model {name}: {message}")
    return configure_model(model, CallOptions(reasoning_effort=effort))


def build_unoffered_option_warnings(
    policy_name: str, unoffered: Iterable[tuple[str, str, str]]
) -> list[Diagnostic]:
    """Warn about each option that `recorded` omitted, given (key, value, model name) triples."""
    names_by_option: dict[tuple[str, str], list[str]] = {}
    for key, value, model_name in sorted(set(unoffered)):
        names_by_option.setdefault((key, value), []).append(model_name)
    return [
        Diagnostic(
            "option_not_offered",
            f"Policy {policy_name!r}: `{key}: {value}` is not offered by {format_list(names)}, so "
            "those calls are sent without it.",
            {"policy": policy_name, "option": key, "value": value, "models": names},
        )
        for (key, value), names in names_by_option.items()
    ]
