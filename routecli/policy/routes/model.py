"""The `model` route, which calls one model."""

from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, model_validator

from routecli.base.arrays import Ints
from routecli.base.config_model import ConfigKeyError
from routecli.catalog.call_options import split_effort_suffix
from routecli.policy.backend import RoutingBackend, TaskBatch
from routecli.policy.endpoint import OPTION_KEYS, ModelTarget
from routecli.policy.route import Route, reject_aggregate_rows, reject_recorded_model
from routecli.workload.features import ScanRequirements
lazy from routecli.workload.prefix_hashes import PrefixHashes


class ModelRoute(ModelTarget, Route):
    """Sends every task to one model."""

    kind: ClassVar[str] = "model"

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Expand a model name to `{model: NAME}`, and move any `:effort=` suffix to its key."""
        route = {"model": raw_value} if isinstance(raw_value, str) else raw_value
        if not isinstance(route, dict) or not isinstance(route.get("model"), str):
            return route
        model_name, effort = split_effort_suffix(route["model"])
        if effort is None:
            return route
        if "reasoning_effort" in route:
            raise ConfigKeyError(
                "reasoning_effort", "`model` already names an effort. Remove one of the two."
            )
        return route | {"model": model_name, "reasoning_effort": effort}

    @model_validator(mode="after")
    def _validate_recorded_keys(self) -> Self:
        endpoint_keys = ModelTarget.model_fields.keys() - {"model", *OPTION_KEYS}
        given_keys = [key for key in endpoint_keys if getattr(self, key) is not None]
        if self.is_recorded and given_keys:
            key = min(given_keys)
            raise ConfigKeyError(
                key, f"`{key}` does not apply to `recorded`, which is each task's own model."
            )
        return self

    @property
    def display_name(self) -> str:
        return self.model + self.options.format_suffix()

    @property
    def qualified_name(self) -> str:
        """The model's name with any `:effort=` suffix, which identifies its outcomes."""
        return self.options.qualify_name(self.model)

    def get_scan_requirements(self) -> ScanRequirements:
        features = {PrefixHashes()} if self.options.cache_ttl_s else set()
        return ScanRequirements(features=frozenset(features))

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        if self.options.cache_ttl_s:
            reject_aggregate_rows(batch, backend, f"`cache_ttl: {self.cache_ttl}`")
        if self.is_recorded:
            return backend.call_recorded_model(batch, self.options)
        return backend.call_model(batch, self)


NamedModelRoute = Annotated[ModelRoute, AfterValidator(reject_recorded_model)]
