"""Loading of a policy as a router for production requests."""

from routecli.api.options import ModelsLike, PolicyLike
from routecli.api.run_context import load_policy_and_catalog
from routecli.base.errors import InputError
from routecli.gateways.litellm.route import LiteLLMRoute
from routecli.runtime.router import Router


def load_policy(policy: PolicyLike, models: ModelsLike = (), seed: int = 0) -> Router:
    """Load `policy` as a `Router`, with additional `models` and a `seed` for random routes.

    Reuse the router between requests: it holds the state of circuit breakers and adaptive routes.
    """
    loaded_policy, catalog = load_policy_and_catalog(policy, {"models": models})
    if isinstance(loaded_policy.spec.route, LiteLLMRoute):
        raise InputError(
            f"policy {loaded_policy.name!r} is a LiteLLM config, which can only be replayed. To "
            "serve it, run the LiteLLM proxy."
        )
    return Router(loaded_policy, catalog, seed)
