"""An inverted index of prompts, which proposes keywords for `contains` rules and matches them."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from routecli.base.arrays import Bools, Ints
from routecli.workload.keyword_search import match_keyword_lists

_MAX_KEYWORDS = 150
_MIN_PROMPT_COUNT = 10
_MAX_PROMPT_FRACTION = 0.7
# A word of under four letters is a substring of too many others.
_WORD_PATTERN = re.compile(r"[^\W\d_\u3040-\u9fff]{4,20}|```")
# Chinese and Japanese have no spaces, so their keywords are overlapping character bigrams.
_CJK_BIGRAM_PATTERN = re.compile(r"(?=([\u3040-\u9fff]{2}))")


@dataclass(frozen=True)
class KeywordIndex:
    """Prompts split at whitespace, so that each distinct token is searched only once.

    Attributes:
        tokens: The distinct tokens.
        prompt_token_matrix: Which tokens each prompt has, with shape (prompts, tokens).
        words: The distinct lowercase words that could be keywords.
        token_word_matrix: Which words each token has, with shape (tokens, words).
    """

    tokens: pa.Array
    prompt_token_matrix: csr_array
    words: list[str]
    token_word_matrix: csr_array
    _token_indices_by_word: dict[str, Ints] = field(default_factory=dict)
    _matches_by_words: dict[tuple[str, ...], Bools] = field(default_factory=dict)

    @classmethod
    def from_prompts(cls, prompts: pa.Array) -> KeywordIndex:
        """Index `prompts`. A null prompt has no tokens."""
        token_lists = pc.utf8_split_whitespace(prompts.fill_null(""))
        encoded_tokens = token_lists.flatten().dictionary_encode()
        tokens = encoded_tokens.dictionary
        code_by_word: dict[str, int] = {}
        word_codes = []
        token_offsets = [0]
        for token in pc.utf8_lower(tokens).to_pylist():
            for word in _WORD_PATTERN.findall(token) + _CJK_BIGRAM_PATTERN.findall(token):
                word_codes.append(code_by_word.setdefault(word, len(code_by_word)))
            token_offsets.append(len(word_codes))
        return cls(
            tokens=tokens,
            prompt_token_matrix=_build_indicator_matrix(
                encoded_tokens.indices, token_lists.offsets, len(tokens)
            ),
            words=list(code_by_word),
            token_word_matrix=_build_indicator_matrix(word_codes, token_offsets, len(code_by_word)),
        )

    def take_rows(self, rows: Ints) -> KeywordIndex:
        """Return the index of the prompts at `rows`. It shares the cache of token searches."""
        return replace(
            self, prompt_token_matrix=self.prompt_token_matrix[rows], _matches_by_words={}
        )

    def find_frequent_words(self) -> list[str]:
        """Return the words of highest document frequency, except the rare and the ubiquitous."""
        prompt_counts = np.bincount((self.prompt_token_matrix @ self.token_word_matrix).indices)
        max_prompt_count = _MAX_PROMPT_FRACTION * self.prompt_token_matrix.shape[0]
        is_eligible = (prompt_counts >= _MIN_PROMPT_COUNT) & (prompt_counts <= max_prompt_count)
        codes = sorted(
            np.flatnonzero(is_eligible), key=lambda code: (-prompt_counts[code], self.words[code])
        )
        return [self.words[code] for code in codes[:_MAX_KEYWORDS]]

    def match_any_word(self, words: tuple[str, ...]) -> Bools:
        """Return whether each prompt contains any of `words`."""
        if words not in self._matches_by_words:
            match_matrix = self.build_match_matrix(list(words))
            self._matches_by_words[words] = match_matrix.toarray().any(axis=1)
        return self._matches_by_words[words]

    def build_match_matrix(self, words: list[str]) -> csr_array:
        """Return which of `words` each prompt contains, with shape (prompts, words)."""
        new_keywords = [(word,) for word in words if word not in self._token_indices_by_word]
        for (word,), contains_word in match_keyword_lists(self.tokens, new_keywords).items():
            self._token_indices_by_word[word] = np.flatnonzero(contains_word)
        # The empty first entry gives the leading 0 of the offsets.
        token_indices: list[Ints] = [np.empty(0, np.int64)]
        token_indices += [self._token_indices_by_word[word] for word in words]
        word_offsets = np.cumsum([len(indices) for indices in token_indices])
        word_token_matrix = _build_indicator_matrix(
            np.concatenate(token_indices), word_offsets, len(self.tokens)
        )
        return self.prompt_token_matrix @ word_token_matrix.T


def _build_indicator_matrix(
    column_indices: ArrayLike, row_offsets: ArrayLike, column_count: int
) -> csr_array:
    """Build a boolean CSR matrix that is True at `column_indices`, split by `row_offsets`."""
    indices = np.array(column_indices, np.int64)
    offsets = np.array(row_offsets, np.int64)
    shape = (len(offsets) - 1, column_count)
    return csr_array((np.ones(len(indices), bool), indices, offsets), shape)
