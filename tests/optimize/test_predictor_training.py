"""The n-gram features on which predictors are trained."""

import numpy as np
import pyarrow as pa

from routecli.policy.predictors.hashed_ngrams import count_ngrams


def test_ngrams_do_not_depend_on_batch():
    """Training counts n-grams in one large batch, and routing counts them in other batches."""
    texts = ["Hello, wörld 42!", None, "你好世界", "long " * 400, "x " * 5000, "😀\0"] * 100
    batch_counts = count_ngrams(pa.array(texts, pa.large_string()))
    for row in (*range(6), 599):
        single_counts = count_ngrams(pa.array([texts[row]], pa.large_string()))
        assert batch_counts[np.array([row])].buckets.tolist() == single_counts.buckets.tolist()
    # 5 unigrams and 4 bigrams; none; 4 characters and 3 bigrams.
    assert batch_counts.sum_per_text()[:3].tolist() == [9, 0, 7]
