"""The route types, one per module. Importing a module registers its type in `ROUTE_TYPES`."""

from routecli.policy.routes import (
    adaptive,
    cascade,
    choose,
    classifier,
    learned,
    model,
    rules,
    split,
)

__all__ = ["adaptive", "cascade", "choose", "classifier", "learned", "model", "rules", "split"]
