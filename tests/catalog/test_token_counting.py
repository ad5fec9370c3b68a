"""Offline token counting."""

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from routecli.catalog.litellm_files import find_tokenizer_directory
from routecli.catalog.token_counting import count_tokens

TEXT_FRAGMENTS = [
    *" \n\r\t\xa0\u3000\u0301\xad\x7f./'s1é代Ａ🙂",
    "  ",
    " the",
    "Word",
    "'ll",
    "12345",
    "x" * 50,
]


@pytest.fixture(scope="module")
def reference_tokenizer():
    path = find_tokenizer_directory() / "anthropic_tokenizer.json"
    return tokenizers.Tokenizer.from_file(str(path))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(text=st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=30).map("".join))
def test_anthropic_count_matches_reference_tokenizer(reference_tokenizer, text):
    expected_count = len(reference_tokenizer.encode(text, add_special_tokens=False))
    assert count_tokens([text], "anthropic").tolist() == [expected_count]


def test_long_whitespace_run_is_counted_in_chunks():
    short_count, long_count = count_tokens([" " * 100_000, " " * 1_200_000])
    assert long_count == pytest.approx(12 * short_count, rel=0.01)


def test_special_tokens_are_counted_as_plain_text():
    assert count_tokens(["", "hello", "<|endoftext|>"]).tolist() == [0, 1, 7]
