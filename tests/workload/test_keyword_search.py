from unicodedata import normalize

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routecli.workload.keyword_search import match_keyword_lists
from tests.builders import limit_examples

ALPHABET = "abAB 代码σςΣдД\x00"
text_strategy = st.none() | st.text(ALPHABET, max_size=8)
keywords_strategy = st.lists(st.text(ALPHABET, min_size=1, max_size=3), min_size=1, max_size=3)


@limit_examples(300)
@given(
    st.lists(text_strategy, min_size=1, max_size=8),
    st.lists(keywords_strategy.map(tuple), max_size=9),
)
def test_matches_equal_naive_substring_search(texts, keyword_lists):
    sliced_texts = pa.array(["padding", *texts], pa.large_string())[1:]  # Has a nonzero offset.
    masks = match_keyword_lists(sliced_texts, keyword_lists)
    for keywords in keyword_lists:
        expected_mask = [
            any(keyword.casefold() in (text or "").casefold() for keyword in keywords)
            for text in texts
        ]
        assert masks[keywords].tolist() == expected_mask


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_match_in_either_normalization_form(form):
    keywords = ("école",)
    texts = pa.array([normalize(form, "L'ÉCOLE"), "ecole"], pa.large_string())
    assert match_keyword_lists(texts, [keywords])[keywords].tolist() == [True, False]
