"""Large YAML documents."""

import json

import pytest

from routecli.base import yaml_document
from routecli.base.errors import InputError
from routecli.base.yaml_document import read_yaml_document

PADDING = f"# {'x' * 30_000}\n"


def test_aliases_count_toward_byte_limit(write_file):
    def write_aliases(count):
        return write_file("a.yaml", f"text: &text {'x' * 500_000}\ncopies: [{'*text, ' * count}]")

    assert len(read_yaml_document(write_aliases(18)).content["copies"]) == 18
    with pytest.raises(InputError, match="10,000,000 bytes with aliases expanded"):
        read_yaml_document(write_aliases(20))


def test_locations_walk_document_once(write_file, monkeypatch):
    names = [f"model-{index}" for index in range(300)]
    document = read_yaml_document(write_file("a.yaml", {"models": dict.fromkeys(names, 1)}))
    list_children = yaml_document._list_children
    visited_nodes = []
    monkeypatch.setattr(
        yaml_document,
        "_list_children",
        lambda node: visited_nodes.append(node) or list_children(node),
    )
    expected = [f"a.yaml:{line}" for line in range(2, len(names) + 2)]
    assert list(map(document.locate_value, names)) == expected
    assert [document.locate_path(["models", name]) for name in names] == expected
    assert len(visited_nodes) < 3 * len(names)


@pytest.mark.parametrize(
    "text",
    [
        "a: &base {b: no, c: 010, d: 1e3, e: 2026-01-01}\nf: {<<: *base, g: [true, null, 'é']}",
        json.dumps({"emoji": "\N{GRINNING FACE}"}),
    ],
)
def test_large_file_is_parsed_like_small_file(write_file, text):
    expected = read_yaml_document(write_file("small.yaml", text)).content
    assert read_yaml_document(write_file("large.yaml", PADDING + text)).content == expected


@pytest.mark.parametrize(
    ("text", "message"), [("a: [1\nb: 2", r"a\.yaml:3: not valid"), ("[" * 100_000, "nesting")]
)
def test_large_invalid_file_is_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_yaml_document(write_file("a.yaml", PADDING + text))
