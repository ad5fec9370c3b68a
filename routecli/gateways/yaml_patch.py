"""Updates YAML text to new content, keeping the comments, order and layout of the rest."""

import io
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from routecli.gateways.serialization import dump_yaml

_MAX_LINE_WIDTH = 1_000_000  # Disables line folding.


class _LineEdit(NamedTuple):
    """Replaces the lines from `start` to `stop` with `lines`."""

    start: int
    stop: int
    lines: list[str]


def patch_yaml(source: str, content: dict[str, Any]) -> str:
    """Return `source`, a YAML mapping, with the changes that make PyYAML read it as `content`.

    Raises:
        ruamel.yaml.YAMLError: If ruamel.yaml cannot read `source`.
        ValueError: If the result would not be read as `content`.
    """
    old_content = yaml.safe_load(source)
    if old_content == content:
        return source
    newline = "\r\n" if "\r\n" in source else "\n"
    source = source.replace("\r\n", "\n").removesuffix("\n") + "\n"
    round_trip = _create_round_trip_yaml(source)
    root = round_trip.load(source)
    normalized_text = _dump_node(round_trip, root)
    patched_text = _dump_node(round_trip, _update_node(root, old_content, content))
    # The original layout of a line is invalid if its new siblings are indented differently.
    for layout_text in (source, normalized_text):
        text = _merge_texts(normalized_text, patched_text, layout_text)
        if _is_read_as(text, content):
            return text.replace("\n", newline)
    if not _is_read_as(patched_text, content):
        raise ValueError("the patched text does not have the expected content")
    return patched_text.replace("\n", newline)


def _create_round_trip_yaml(source: str) -> YAML:
    """Create a parser and emitter that indents like the first block sequence of `source`."""
    round_trip = YAML()
    round_trip.preserve_quotes = True
    round_trip.brace_single_entry_mapping_in_flow_sequence = True
    round_trip.explicit_start = any(line.rstrip() == "---" for line in source.splitlines())
    round_trip.width = _MAX_LINE_WIDTH
    root = yaml.compose(source, yaml.SafeLoader)
    for key_node, node in root.value if root else ():
        if isinstance(node, yaml.SequenceNode) and not node.flow_style:
            first_line = source.splitlines()[node.value[0].start_mark.line]
            offset = len(first_line) - len(first_line.lstrip()) - key_node.start_mark.column
            round_trip.indent(mapping=max(offset, 2), sequence=offset + 2, offset=offset)
            break
    return round_trip


def _dump_node(round_trip: YAML, node: Any) -> str:
    stream = io.StringIO()
    round_trip.dump(node, stream)
    return stream.getvalue()


def _is_read_as(text: str, content: dict[str, Any]) -> bool:
    try:
        return bool(yaml.safe_load(text) == content)
    except yaml.YAMLError:
        return False


def _create_node(value: Any) -> Any:
    """Convert `value` to a node whose scalars keep their types under YAML 1.1."""
    round_trip = YAML()
    round_trip.preserve_quotes = True
    return round_trip.load(dump_yaml(value))


def _update_node(node: Any, old_value: Any, new_value: Any) -> Any:
    """Change `node` from `old_value` to `new_value`, and return it or its replacement."""
    if old_value == new_value:
        return node
    # A node with an anchor may be shared, so it is never modified in place.
    if isinstance(node, CommentedMap | CommentedSeq) and not node.anchor.value:
        if isinstance(node, CommentedMap) and isinstance(new_value, dict):
            return _update_mapping(node, old_value, new_value)
        if isinstance(node, CommentedSeq) and isinstance(new_value, list):
            return _update_sequence(node, old_value, new_value)
    return _create_node(new_value)


def _update_mapping(
    node: CommentedMap, old_value: dict[str, Any], new_value: dict[str, Any]
) -> Any:
    removed_keys = old_value.keys() - new_value.keys()
    if removed_keys and node.merge:  # A merged key cannot be removed.
        return _create_node(new_value)
    for key in removed_keys:
        del node[key]
    own_keys = {key for key, _ in node.non_merged_items()}
    for key, value in new_value.items():
        if key in old_value and old_value[key] == value:
            continue
        is_own_key = key in own_keys
        node[key] = (
            _update_node(node[key], old_value[key], value) if is_own_key else _create_node(value)
        )
    return node


def _update_sequence(node: CommentedSeq, old_items: list[Any], new_items: list[Any]) -> Any:
    matcher = SequenceMatcher(None, [*map(repr, old_items)], [*map(repr, new_items)], False)
    for _, old_start, old_stop, new_start, new_stop in reversed(matcher.get_opcodes()):
        pair_count = min(old_stop - old_start, new_stop - new_start)
        for index in reversed(range(old_start + pair_count, old_stop)):
            del node[index]
        for item in reversed(new_items[new_start + pair_count : new_stop]):
            node.insert(old_start + pair_count, _create_node(item))
        for index in range(old_start, old_start + pair_count):
            new_item = new_items[index - old_start + new_start]
            node[index] = _update_node(node[index], old_items[index], new_item)
    return node


def _merge_texts(ancestor_text: str, content_text: str, layout_text: str) -> str:
    """Merge two revisions of `ancestor_text` by line. In a conflict, `content_text` wins."""
    lines = ancestor_text.splitlines(keepends=True)
    layout_edits = list(_iter_edits(lines, layout_text))
    indent_changes = {
        edit.start: _count_indent(edit.lines[0]) - _count_indent(lines[edit.start])
        for edit in layout_edits
        if edit.stop - edit.start == len(edit.lines) == 1
    }
    content_edits = []
    for edit in _iter_edits(lines, content_text):
        # An insertion is indented like the line above it, and a replacement like its first line.
        indent_change = indent_changes.get(min(edit.start, edit.stop - 1), 0)
        new_lines = [_change_indent(line, indent_change) for line in edit.lines]
        content_edits.append(_keep_comments(edit._replace(lines=new_lines), lines))
    layout_edits = [
        edit
        for edit in layout_edits
        if not any(edit.start < other.stop and other.start < edit.stop for other in content_edits)
    ]
    for edit in sorted([*content_edits, *layout_edits], reverse=True):
        lines[edit.start : edit.stop] = edit.lines
    return "".join(lines)


def _iter_edits(old_lines: list[str], new_text: str) -> Iterator[_LineEdit]:
    """Yield the edits that turn `old_lines` into `new_text`, one per line where possible."""
    new_lines = new_text.splitlines(keepends=True)
    opcodes = SequenceMatcher(None, old_lines, new_lines, autojunk=False).get_opcodes()
    for tag, start, stop, new_start, new_stop in opcodes:
        if tag == "replace" and stop - start == new_stop - new_start:
            for index, line in enumerate(new_lines[new_start:new_stop], start):
                yield _LineEdit(index, index + 1, [line])
        elif tag != "equal":
            yield _LineEdit(start, stop, new_lines[new_start:new_stop])


def _keep_comments(edit: _LineEdit, old_lines: list[str]) -> _LineEdit:
    """Adjust `edit` so that each comment line stays above the content that it describes.

    ruamel.yaml attaches a comment to the preceding value, so it deletes the comment with that
    value, and inserts a new sibling below the comment.
    """
    if edit.start == edit.stop:
        index = edit.start
        while index and _is_comment_or_blank(old_lines[index - 1]):
            index -= 1
        return _LineEdit(index, index, edit.lines)
    comment_lines = [
        line
        for line in old_lines[edit.start : edit.stop]
        if _is_comment_or_blank(line) and line not in edit.lines
    ]
    return edit._replace(lines=[*edit.lines, *comment_lines])


def _is_comment_or_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _count_indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _change_indent(line: str, column_count: int) -> str:
    """Move `line` right by `column_count`, unless it is at the top level."""
    indent = _count_indent(line)
    return " " * (indent + column_count) + line[indent:] if indent else line
