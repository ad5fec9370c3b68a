"""Parsing and validation of YAML and JSON configuration files, with `file:line` in errors."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from routecli.base.config_model import ConfigKeyError, ConfigModel
from routecli.base.errors import InputError
from routecli.base.formatting import truncate_repr
from routecli.base.identifiers import to_snake_case

MAX_DOCUMENT_BYTES = 2_000_000
MAX_NESTING_DEPTH = 100
MAX_NODE_COUNT = 200_000  # With aliases expanded.
MAX_EXPANDED_BYTES = 10_000_000  # Of all scalars, with aliases expanded.

_MERGE_KEY = "<<"
_MIN_LIBYAML_BYTES = 20_000  # The Python parser is fast enough for a smaller file.
# Each entry is a tag, its pattern, and the characters that a match can start with.
_SCALAR_RESOLVERS = (
    ("bool", r"(?i:true|false)$", "tTfF"),
    ("int", r"-?(0|[1-9][0-9_]{0,30})$", "-0123456789"),
    ("float", r"-?([0-9]*\.[0-9]+|[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]+)$", "-.0123456789"),
)


class _Yaml12Loader(yaml.SafeLoader):
    """A loader that resolves plain scalars like YAML 1.2: `no`, `010` and dates stay strings."""


def _replace_implicit_resolvers(loader: type[yaml.SafeLoader]) -> None:
    """Replace the YAML 1.1 resolvers of `loader`, except those for null and merge keys."""
    loader.yaml_implicit_resolvers = {
        character: [(tag, regex) for tag, regex in resolvers if tag.endswith((":null", ":merge"))]
        for character, resolvers in loader.yaml_implicit_resolvers.items()
    }
    for tag, pattern, first_characters in _SCALAR_RESOLVERS:
        loader.add_implicit_resolver(
            f"tag:yaml.org,2002:{tag}", re.compile(pattern), list(first_characters)
        )


_replace_implicit_resolvers(_Yaml12Loader)


class _LibyamlComposer(_Yaml12Loader):
    """Builds nodes from the events of libyaml, whose parser is several times faster.

    libyaml's own composer is not used, because deep nesting overflows its C stack.
    """

    def __init__(self, source: bytes) -> None:
        super().__init__("")
        parser = yaml.CSafeLoader(source)
        for name in ("check_event", "peek_event", "get_event"):
            setattr(self, name, getattr(parser, name))


class _ExpandedSize(NamedTuple):
    """The size of a subtree, with aliases expanded."""

    node_count: int
    scalar_bytes: int


type _Entry = tuple[yaml.Node, yaml.Node]  # A key and its value.


class _FormattedError(NamedTuple):
    """A validation message, and how deep in the document its error is."""

    message: str
    depth: int


class YamlDocument(msgspec.Struct, frozen=True, dict=True):
    """A parsed file: its `content`, and the node tree at `root`, which has the line numbers."""

    path: Path
    root: yaml.Node
    content: Any

    def parse_as[ModelT: ConfigModel](self, model_type: type[ModelT]) -> ModelT:
        """Validate the content as `model_type`, or raise an `InputError` with `file:line`."""
        try:
            return model_type.model_validate(self.content, context={"directory": self.path.parent})
        except ValidationError as error:
            # Each member of a union reports an error. The deepest is from the intended member.
            deepest = max(map(self._format_error, error.errors()), key=attrgetter("depth"))
            raise InputError(deepest.message) from None

    def locate_value(self, text: str) -> str:
        """Return `file:line` of the first scalar equal to `text`, or line 1 if there is none."""
        return f"{self.path}:{self._first_line_by_scalar.get(text, 1)}"

    def locate_path(self, steps: Sequence[object]) -> str:
        """Return `file:line` of the node at `steps`, a sequence of keys and list indices."""
        line, _ = self._resolve_path(steps)
        return f"{self.path}:{line}"

    @cached_property
    def _first_line_by_scalar(self) -> dict[str, int]:
        lines: dict[str, int] = {}
        for node in _walk_nodes(self.root):
            if isinstance(node, yaml.ScalarNode):
                lines.setdefault(node.value, _get_line(node))
        return lines

    @cached_property
    def _entries_by_mapping(self) -> dict[yaml.Node, dict[str, list[_Entry]]]:
        """The entries of each mapping that has been searched, by normalized key."""
        return {}

    def _find_entry(self, node: yaml.MappingNode, key: object) -> _Entry | None:
        """Return the entry of `key` in `node`, preferring an exact match to a normalized one."""
        if node not in self._entries_by_mapping:
            entries_by_key = self._entries_by_mapping[node] = {}
            for entry in node.value:
                entries_by_key.setdefault(to_snake_case(str(entry[0].value)), []).append(entry)
        entries = self._entries_by_mapping[node].get(to_snake_case(str(key)), [])
        exact_entries = (entry for entry in entries if entry[0].value == key)
        return next(exact_entries, entries[0] if entries else None)

    def _format_error(self, error: ErrorDetails) -> _FormattedError:
        """Convert a pydantic `error` to a message that starts with `file:line`."""
        cause = error.get("ctx", {}).get("error")
        steps: list[object] = list(error["loc"])
        if isinstance(cause, ConfigKeyError):
            steps.append(cause.key)
        line, resolved_steps = self._resolve_path(steps)
        keys = [step for step in resolved_steps if isinstance(step, str)]
        field = keys[-1] if keys else "the file"
        depth = len(resolved_steps)
        if cause is not None:
            message = str(cause)
            depth += 1  # A custom validator's message is more specific than pydantic's.
        elif error["type"] == "missing":
            message = f"{error['loc'][-1]!r} is missing from {field}."
        else:
            message = _format_constraint_error(field, error)
        return _FormattedError(f"{self.path}:{line}: {message}", depth)

    def _resolve_path(self, steps: Sequence[object]) -> tuple[int, list[object]]:
        """Return the line at `steps`, and the steps that exist in the document.

        A step that does not exist, such as the name of a union member, is skipped.
        """
        node = self.root
        line = _get_line(node)
        resolved_steps = []
        for step in steps:
            if isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                node = node.value[step]
                line = _get_line(node)
            elif isinstance(node, yaml.MappingNode) and (entry := self._find_entry(node, step)):
                key_node, node = entry
                line = _get_line(key_node)
            else:
                continue
            resolved_steps.append(step)
        return line, resolved_steps


def read_yaml_document(path: Path) -> YamlDocument:
    """Parse the YAML or JSON file at `path`."""
    try:
        with path.open("rb") as file:
            source = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return _parse_document(source, path)


def build_yaml_document(content: Mapping[str, Any], name: str) -> YamlDocument:
    """Convert `content` to a document with the same limits as a file. Errors call it `<name>`."""
    source = json.dumps(content, ensure_ascii=False, default=str).encode()
    return _parse_document(source, Path(f"<{name}>"))


def _parse_document(source: bytes, path: Path) -> YamlDocument:
    """Parse `source`, and convert each parser error to an `InputError` that names `path`."""
    if len(source) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path}: the file exceeds the limit of {MAX_DOCUMENT_BYTES:,} bytes.")
    if path.suffix == ".json":
        source = source.replace(b"\t", b" ")  # JSON allows tab indentation, and YAML does not.
    try:
        root = _compose_nodes(source)
        if root is None:
            raise InputError(f"{path}: the file is empty.")
        _validate_node(root, path, depth=0, sizes={})
        return YamlDocument(path, root, _Yaml12Loader("").construct_document(root))
    except RecursionError:
        raise _build_nesting_error(str(path)) from None
    except yaml.MarkedYAMLError as error:
        # `str(error)` quotes the source line, which may contain an API key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"{path}:{line}: not valid YAML: {error.problem}."
        if "\N{NO-BREAK SPACE}".encode() in source:
            message += " The file contains a no-break space (U+00A0). Replace it with a space."
        raise InputError(message) from None
    except yaml.YAMLError, ValueError, LookupError, AttributeError:
        raise InputError(f"{path}: not valid YAML text. Save it as plain YAML in UTF-8.") from None


def _compose_nodes(source: bytes) -> yaml.Node | None:
    """Parse `source` into a node tree, or return None if it is empty."""
    if yaml.__with_libyaml__ and len(source) >= _MIN_LIBYAML_BYTES:
        # libyaml rejects JSON's surrogate escapes, and its error messages are less specific.
        with suppress(yaml.YAMLError):
            return _LibyamlComposer(source).get_single_node()
    return _Yaml12Loader(source).get_single_node()


def _validate_node(
    node: yaml.Node, path: Path, depth: int, sizes: dict[tuple[int, int], _ExpandedSize]
) -> _ExpandedSize:
    """Reject duplicate keys under `node`, and enforce the limits on depth and size.

    Args:
        node: The root of the subtree.
        path: The file, for error messages.
        depth: The nesting depth of `node`.
        sizes: The results so far by node id and depth. Without this cache, nested aliases
            take exponential time (the "billion laughs" attack).

    Returns:
        The size of the subtree.
    """
    cache_key = (id(node), depth)
    if cache_key in sizes:
        return sizes[cache_key]
    location = f"{path}:{_get_line(node)}"
    scalar_bytes = 0
    if depth > MAX_NESTING_DEPTH:
        raise _build_nesting_error(location)
    if isinstance(node, yaml.ScalarNode):
        # JSON escapes a character above U+FFFF as a surrogate pair, which PyYAML does not join.
        node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        scalar_bytes = len(node.value.encode())
    elif isinstance(node, yaml.MappingNode):
        _reject_duplicate_keys(node, path)
    node_count = 1
    for child in _list_children(node):
        child_size = _validate_node(child, path, depth + 1, sizes)
        node_count += child_size.node_count
        scalar_bytes += child_size.scalar_bytes
    if node_count > MAX_NODE_COUNT:
        raise InputError(
            f"{location}: the document exceeds the limit of {MAX_NODE_COUNT:,} values with "
            "aliases expanded."
        )
    if scalar_bytes > MAX_EXPANDED_BYTES:
        raise InputError(
            f"{location}: the document exceeds the limit of {MAX_EXPANDED_BYTES:,} bytes with "
            "aliases expanded."
        )
    sizes[cache_key] = _ExpandedSize(node_count, scalar_bytes)
    return sizes[cache_key]


def _reject_duplicate_keys(node: yaml.MappingNode, path: Path) -> None:
    lines_by_key: dict[str, int] = {}
    for key_node, _ in node.value:
        key = str(key_node.value)
        line = _get_line(key_node)
        if key in lines_by_key and key != _MERGE_KEY:
            raise InputError(
                f"{path}:{line}: duplicate key {truncate_repr(key)}, "
                f"first set on line {lines_by_key[key]}. Remove one."
            )
        lines_by_key[key] = line


def _build_nesting_error(location: str) -> InputError:
    return InputError(f"{location}: nesting exceeds the limit of {MAX_NESTING_DEPTH} levels.")


def _format_constraint_error(field: str, error: ErrorDetails) -> str:
    """Reword pydantic's `error` about the type or range of `field` in YAML terms."""
    constraint = re.sub(r"a valid dictionary.*", "a mapping of keys to values", error["msg"])
    constraint = re.sub(r"^\w+ should", "should", constraint).replace("tuple", "list")
    constraint = constraint.partition(", unable")[0]
    is_scalar = isinstance(error["input"], str | int | float)
    may_be_secret = "key" in field.lower()
    if is_scalar and not may_be_secret:
        return f"{field} is {truncate_repr(error['input'])}, but {constraint}."
    return f"{field} {constraint}."


def _get_line(node: yaml.Node) -> int:
    """Return the 1-based line number of `node`."""
    return int(node.start_mark.line) + 1


def _list_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for entry in node.value for child in entry]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def _walk_nodes(node: yaml.Node) -> Iterator[yaml.Node]:
    """Yield `node` and its descendants in document order."""
    yield node
    for child in _list_children(node):
        yield from _walk_nodes(child)
