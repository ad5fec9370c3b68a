"""Mapping from the nodes of a parsed policy to their `file:line` locations."""

from collections.abc import Iterator
from functools import cached_property

from routecli.base.config_model import ConfigModel
from routecli.policy.spec import Policy

# The mapping keys and list indices that lead from the root of a policy to a node.
type KeyPath = tuple[object, ...]


class SourceLocator:
    """Finds the location at which each node of a policy is defined."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    @cached_property
    def _key_path_by_id(self) -> dict[int, KeyPath]:
        """Keyed by identity, because equal nodes can be defined at different locations."""
        return {id(node): path for node, path in _iter_nodes(self._policy.spec, ())}

    def locate_node(self, node: ConfigModel, *keys: object) -> str:
        """Return the location of `keys` in `node`, or the policy name if there is no document."""
        document = self._policy.document
        if not document:
            return self._policy.name
        return document.locate_path((*self._key_path_by_id[id(node)], *keys))


def _iter_nodes(value: object, key_path: KeyPath) -> Iterator[tuple[ConfigModel, KeyPath]]:
    """Yield each `ConfigModel` in `value`, which is at `key_path`, with its own key path."""
    if isinstance(value, ConfigModel):
        yield value, key_path
        for name, field in type(value).model_fields.items():
            if (child := getattr(value, name)) is not None:
                yield from _iter_nodes(child, (*key_path, field.alias or name))
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_nodes(child, (*key_path, key))
    elif isinstance(value, tuple):
        for index, child in enumerate(value):
            yield from _iter_nodes(child, (*key_path, index))
