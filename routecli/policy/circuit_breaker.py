"""The circuit breaker definitions shared by the replay and the runtime router."""

from typing import Literal

import msgspec
import numpy as np
from pydantic import PositiveInt

from routecli.base.config_model import ConfigModel, NonNegative
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo


class BreakerConfig(ConfigModel):
    """A circuit breaker that opens for `cooldown_s` after `failures` consecutive failures."""

    failures: PositiveInt = 3
    cooldown_s: NonNegative = 60
    per: Literal["provider", "model"] = "provider"

    def get_breaker_key(self, model: ModelInfo, catalog: ModelCatalog) -> str:
        """Return the key of the breaker for calls to `model`.

        With `per: model`, a model served by a provider other than its default in `catalog` has a
        separate breaker.
        """
        if self.per == "provider":
            return model.provider
        has_default_provider = model.provider == catalog.resolve_model(model.name).provider
        if has_default_provider or model.key.startswith(f"{model.provider}/"):
            return model.key
        return f"{model.provider}/{model.key}"


class BreakerState(msgspec.Struct, frozen=True):
    """The state of one circuit breaker between two calls."""

    failure_count: int = 0  # Consecutive retryable failures.
    last_call_s: float = -np.inf
