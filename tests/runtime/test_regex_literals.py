"""Tests of the literals that exclude regular expressions without compiling them."""

import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from routecli.base.arrow import match_regex
from routecli.runtime.regex_literals import find_required_literals, fold_to_ascii
from routecli.workload.keyword_search import KeywordMatcher
from tests.builders import limit_examples

PATTERN_PIECES = [
    *(
        "a",
        "k",
        "S",
        "ak",
        "代",
        "é",
        ".",
        r"\.",
        r"\b",
        r"\w",
        r"\x61",
        r"\pL",
        r"\Qa|\E",
        "{",
        "]",
    ),
    *(
        "[ak]",
        "[^a]",
        "[]a]",
        r"[\]k]",
        "[[:alpha:]]",
        "[|)]",
        "?",
        "*",
        "+",
        "{0}",
        "{0,2}",
        "{,1}",
    ),
    *("|", "(?i)", "(a|k)", "(?i:ks)", "(?:a|)", "(?P<name>s)", "^", "$", "{01}"),
]
TEXTS = pa.array(
    [
        first + second + third
        for first in ["", "a", "k", "\u212a", "S", "代", "]"]
        for second in ["", "a", "k", "s", "\u017f", "É", "é", ".", "{"]
        for third in ["", "a", "k", "S", "|"]
    ]
)


@pytest.mark.parametrize(
    ("pattern", "expected_literals"),
    [
        (r"(?i)\bstack ?trace\b", ("stack",)),
        (r"\b(fix|repair)\s+a", ("fix", "repair")),
        (r"v\d+\.json$", (".json",)),
        ("翻译|translate", ("翻译", "translate")),
        ("(optional)?ab", ("ab",)),
        (r"error|\d+", ()),
        (r"\x41BC", ()),
    ],
)
def test_required_literals(pattern, expected_literals):
    assert find_required_literals(pattern) == expected_literals


@limit_examples(1500)
@given(st.lists(st.sampled_from(PATTERN_PIECES), min_size=1, max_size=5).map("".join))
def test_every_match_contains_a_required_literal(pattern):
    try:
        matching_texts = TEXTS.filter(match_regex(TEXTS, pattern)).to_pylist()
    except pa.ArrowInvalid:
        matching_texts = []
    assume(matching_texts)
    if literals := find_required_literals(pattern):
        matcher = KeywordMatcher([literals])
        for text in matching_texts:
            assert matcher.match_text(fold_to_ascii(text).encode()) == {literals}
