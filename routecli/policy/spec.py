"""The schema of a policy: one root route, and the settings that apply to the whole tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, field_validator

from routecli.base.config_model import ConfigKeyError, ConfigModel, NonNegative
from routecli.base.formatting import format_suggestion, truncate_repr
from routecli.base.identifiers import to_snake_case
from routecli.base.yaml_document import YamlDocument
from routecli.catalog.sources.user_models import ModelSpec
from routecli.policy.circuit_breaker import BreakerConfig
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.predictors.training_fingerprint import TrainingFingerprint
from routecli.policy.route import ROUTE_TYPES, AnyRoute
from routecli.policy.routes.model import ModelRoute
from routecli.workload.features import ScanRequirements

RECORDED_BASELINE_MESSAGE = (
    "the baseline must be one model, not `recorded`. Omit it: by default, policies are judged "
    "against the recorded calls."
)


class PolicySpec(ConfigModel):
    """The contents of a policy file."""

    name: str | None = None
    baseline: str | None = None
    models: dict[str, ModelSpec] = Field(default_factory=dict)
    breaker: BreakerConfig | None = None
    sticky: bool = False
    overhead_ms: NonNegative = 0
    trained_on: TrainingFingerprint | None = None  # Written by `optimize`.
    route: AnyRoute

    @field_validator("baseline")
    @classmethod
    def _validate_baseline(cls, name: str | None) -> str | None:
        if name == RECORDED_MODEL:
            raise ValueError(RECORDED_BASELINE_MESSAGE)
        return name

    @field_validator("models")
    @classmethod
    def _validate_model_names(cls, models: dict[str, ModelSpec]) -> dict[str, ModelSpec]:
        if RECORDED_MODEL in models:
            raise ConfigKeyError(
                RECORDED_MODEL, "`recorded` is reserved for each task's own model. Rename it."
            )
        return models

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Move the top-level keys that are not policy settings under `route`."""
        if isinstance(raw_value, str):
            return {"route": raw_value}
        if not isinstance(raw_value, dict) or "route" in raw_value:
            return raw_value
        settings = {
            key: value
            for key, value in raw_value.items()
            if to_snake_case(str(key)) in cls.model_fields
        }
        raw_route = {key: value for key, value in raw_value.items() if key not in settings}
        cls._reject_misspelled_keys(raw_route)
        return settings | {"route": raw_route}

    @classmethod
    def _reject_misspelled_keys(cls, raw_route: dict[Any, Any]) -> None:
        """Check the keys of `raw_route` here, where the suggestions can include policy settings."""
        if "rules" in raw_route and "default" in raw_route:
            raise ConfigKeyError(
                "default", "unknown key 'default'. End the rules with {match: {}, route: MODEL}."
            )
        route_keys = {key for route_type in ROUTE_TYPES.values() for key in route_type.model_fields}
        for key in raw_route:
            if to_snake_case(str(key)) in route_keys:
                continue
            if suggestion := format_suggestion(str(key), [*cls.model_fields, *route_keys]):
                raise ConfigKeyError(key, f"unknown key {truncate_repr(key)}.{suggestion}")


@dataclass(frozen=True)
class Policy:
    """A named policy, with its source document if it was read from a file."""

    name: str
    spec: PolicySpec
    document: YamlDocument | None = None

    @classmethod
    def from_model(cls, name: str) -> Self:
        """Build a policy that sends every task to `name`: `MODEL` or `MODEL:effort=X`."""
        return cls(name, PolicySpec(route=ModelRoute(model=name)))

    def iter_model_routes(self) -> Iterator[ModelRoute]:
        """Yield every model route but `recorded`, including classifiers, judges and fallbacks."""
        return (route for route in self.iter_leaf_routes() if not route.is_recorded)

    @property
    def uses_recorded_model(self) -> bool:
        """Whether any route names the model `recorded`."""
        return any(route.is_recorded for route in self.iter_leaf_routes())

    def get_scan_requirements(self) -> ScanRequirements:
        """Return the union of the scan requirements of all routes."""
        requirements = ScanRequirements()
        for route in self.spec.route.iter_routes():
            requirements |= route.get_scan_requirements()
        return requirements

    def locate_value(self, text: str) -> str:
        """Return the `file:line` of the first scalar equal to `text`, for an error message."""
        return self.document.locate_value(text) if self.document else "the command line"

    def iter_leaf_routes(self) -> Iterator[ModelRoute]:
        """Yield every model route, including `recorded`."""
        return (route for route in self.spec.route.iter_routes() if isinstance(route, ModelRoute))
