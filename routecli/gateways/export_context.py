"""The errors and notes that an exporter collects, and the config that it returns."""

import re
from dataclasses import dataclass, field
from typing import Any

from routecli.base.errors import InputError
from routecli.catalog.model import ModelInfo
from routecli.policy.endpoint import EndpointAddress
from routecli.policy.routes.model import ModelRoute
from routecli.policy.spec import Policy

_URL_USERINFO_OR_QUERY_PATTERN = re.compile(r"//[^/]*@|\?")


@dataclass(frozen=True)
class GatewayConfig:
    """An exported config, with notes on its usage and on its differences from a replay."""

    config: dict[str, Any]
    notes: list[str]


@dataclass
class ExportContext:
    """The state of one export. It collects errors, so that one run reports all of them."""

    policy: Policy
    gateway_name: str
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_error(self, key: str, reason: str) -> None:
        """Record that the policy's YAML `key` cannot be exported because of `reason`."""
        self.errors.append(f"{self.policy.locate_value(key)}: `{key}`: {reason}.")

    def add_model_error(self, model_name: str, reason: str) -> None:
        """Record that the route to `model_name` cannot be exported because of `reason`."""
        self.errors.append(f"{self.policy.locate_value(model_name)}: {model_name}: {reason}.")

    def finalize_config(self, config: dict[str, Any]) -> GatewayConfig:
        """Return `config` with the distinct notes, or raise `InputError` with every error."""
        if not self.errors:
            return GatewayConfig(config, list(dict.fromkeys(self.notes)))
        lines = [
            f"{self.gateway_name} does not support all of policy {self.policy.name!r}, so nothing "
            "was exported.",
            *dict.fromkeys(self.errors),
            "Simplify the policy, or run it unchanged from Python: "
            "routecli.load_policy(PATH).route(PROMPT).",
        ]
        raise InputError("\n".join(lines))

    def resolve_address(self, route: ModelRoute, model: ModelInfo) -> EndpointAddress:
        """Resolve the endpoint of `route` to `model`, and record an error for a literal secret."""
        address = EndpointAddress.from_target(route, model)
        hint = "Set `api_key_env` to the name of an environment variable instead"
        if route.api_key:
            self.add_model_error(route.model, f"a literal `api_key` is never exported. {hint}")
        elif _URL_USERINFO_OR_QUERY_PATTERN.search(address.base_url or ""):
            self.add_model_error(
                route.model,
                "a `base_url` with credentials or a query string is never exported, because it "
                f"may contain a secret. {hint}",
            )
        return address
