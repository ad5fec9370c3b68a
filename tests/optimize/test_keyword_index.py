"""The keyword index against the feature that a `contains` rule reads."""

import numpy as np
import pyarrow as pa

from routecli.optimize.keyword_index import KeywordIndex
from routecli.workload.features import PromptContains


def assert_index_matches_feature(texts, words):
    prompts = pa.array(texts, pa.large_string())
    expected = np.column_stack([PromptContains((word,)).compute_values(prompts) for word in words])
    actual = KeywordIndex.from_prompts(prompts).build_match_matrix(words).toarray()
    assert expected.any(axis=0).all()
    assert actual.tolist() == expected.tolist()


def test_index_matches_substrings_ignoring_case():
    texts = ["DeBUGging it", None, "", "a bug,\nand 请证明一下", "证 明", "bu g"]
    assert_index_matches_feature(texts, ["bug", "证明", "ging"])


def test_index_matches_unicode_variants():
    # Composed and decomposed accents, and both lowercase forms of sigma.
    texts = ["caf\u00e9", "cafe\u0301", "cafe", "ΛΟΓΟΣ", "λογος"]
    assert_index_matches_feature(texts, ["caf\u00e9", "λογοσ"])
