"""Parsing and validation of configuration files."""

from typing import Any

import pytest

from routecli.base.config_model import ConfigModel, Proportion, TimestampS
from routecli.base.errors import InputError
from routecli.base.yaml_document import read_yaml_document

# Each level doubles the expanded size: the "billion laughs" attack.
EXPONENTIAL_ALIASES = "extra:\n- &a0 [x, x]\n" + "".join(
    f"- &a{level + 1} [*a{level}, *a{level}]\n" for level in range(40)
)
DEEP_ALIAS_CHAIN = "parts:\n- &a0 {}\n" + "".join(
    f"- &a{level + 1} {{parts: [*a{level}]}}\n" for level in range(300)
)


class Note(ConfigModel):
    title: str = ""
    max_share: Proportion = 0
    created: TimestampS = 0
    extra: Any = None
    parts: tuple[Note, ...] = ()


@pytest.fixture
def parse_note(write_file):
    def parse_source(source, name="n.yaml"):
        return read_yaml_document(write_file(name, source)).parse_as(Note)

    return parse_source


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_byte_order_mark_crlf_and_key_case_are_accepted(parse_note, encoding):
    note = parse_note("Title: 代码\r\nmaxShare: 30%\r\n".encode(encoding))
    assert note.title == "代码"
    assert note.max_share == 0.3


def test_json_can_be_indented_with_tabs(parse_note):
    assert parse_note('{\n\t"title": "a"\n}', "n.json").title == "a"


def test_json_surrogate_pair_is_decoded(parse_note):
    assert parse_note(r'{"title": "\ud83d\ude00"}', "n.json").title == "😀"


@pytest.mark.parametrize("text", ["no", "on", "010", "2026-12-01", "1:30", "4"])
def test_plain_scalar_is_preserved_in_string_field(parse_note, text):
    assert parse_note(f"title: {text}").title == text


@pytest.mark.parametrize("text", ["1970-01-02", "1970-01-02T01:00+01:00"])
def test_timestamp_is_parsed_with_or_without_offset(parse_note, text):
    assert parse_note(f"created: {text}").created == 86_400


def test_merged_key_can_be_overridden(parse_note):
    note = parse_note("parts: [&a {title: a, max_share: 1}, {<<: *a, title: b}]")
    assert note.parts[1].title == "b"
    assert note.parts[1].max_share == 1


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", "n.yaml: the file is empty"),
        ("title: a\ntitel: b", "n.yaml:2: unknown key 'titel'. Did you mean 'title'"),
        ("title: a\n\ntitle: b", "n.yaml:3: duplicate key 'title', first set on line 1"),
        ("max_share: 1\nmaxShare: 0", "n.yaml:2: duplicate key 'maxShare': 'max_share'"),
        ("parts:\n- {}\n- max_share: 30", "n.yaml:3: max_share is 30, but should be less"),
        ("created: soon", "n.yaml:1: 'soon' is not a date"),
        ("title: a\n\tcreated: 1", "n.yaml:2: not valid YAML"),
        ("- a", "should be a mapping"),
        ("extra: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"title: \xe9\xff", "UTF-8"),
        ("extra: &a [*a]", "100 levels"),
        ("extra: " + "[" * 5000, "100 levels"),
        (DEEP_ALIAS_CHAIN, "100 levels"),
        (EXPONENTIAL_ALIASES, "200,000 values"),
        ("#" * 2_000_001, "2,000,000 bytes"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_file_error_has_location_and_value(parse_note, source, expected):
    with pytest.raises(InputError) as error_info:
        parse_note(source)
    assert expected in str(error_info.value)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"missing\.yaml: No such file"):
        read_yaml_document(tmp_path / "missing.yaml")
