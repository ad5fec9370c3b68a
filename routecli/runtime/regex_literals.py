"""Finds literal text that every match of an RE2 pattern contains, ignoring case.

Arrow compiles a pattern on each use, which costs more than the rest of a request. A keyword search
for these literals excludes most patterns first.
"""

import re
from collections.abc import Iterator
from itertools import chain, groupby
from unicodedata import category, is_normalized

from routecli.workload.keyword_search import Keywords

_TOKEN_PATTERN = re.compile(
    r"""
    (?P<group>\((?:\?(?:[imsU-]*:|P?<\w+>))?(?!\?))
    | (?P<quantifier>[?*+]\??|\{\d+(?:,\d*)?\}\??)
    | (?P<other>\\[bBdDsSwWAznrt]|[.^$]|\[\^?+\]?+(?:\\[^Q]|[^][\\])*+\])
    | (?P<flags>\(\?[imsU-]*\)(?![?*+{]))
    | (?P<delimiter>[|)])
    | (?P<literal>\\[^0-9A-Za-z]|[^\\(\[])
    | (?P<unsupported>.)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
# The only non-ASCII characters that RE2 folds to ASCII letters: the Kelvin sign and the long s.
_ASCII_BY_FOLDED_CHARACTER = frozendict({"\u212a": "k", "\u017f": "s"})


def find_required_literals(pattern: str) -> Keywords:
    """Return texts of which any match of the valid `pattern` contains one, or () if unknown."""
    tokens = list(_TOKEN_PATTERN.finditer(pattern))
    if any(token.lastgroup == "unsupported" for token in tokens):
        return ()
    try:
        return _parse_alternation(iter(tokens))
    except RecursionError:
        return ()


def fold_to_ascii(text: str) -> str:
    """Replace the characters of `text` that a case-insensitive pattern takes for ASCII letters."""
    for character, letter in _ASCII_BY_FOLDED_CHARACTER.items():
        text = text.replace(character, letter)
    return text


def _parse_alternation(tokens: Iterator[re.Match[str]]) -> Keywords:
    """Consume `tokens` to the end of the current group, and return its required literals."""
    branches: list[list[str | Keywords]] = [[]]
    for token in tokens:
        atoms = branches[-1]
        if token[0] == ")":
            break
        if token[0] == "|":
            branches.append([])
        elif token.lastgroup == "group":
            atoms.append(_parse_alternation(tokens))
        elif token.lastgroup == "quantifier":
            atoms[-1:] = [()]  # The repeated atom may be absent, and ends a run of characters.
        elif token.lastgroup == "literal" and _is_searchable(token[0][-1]):
            atoms.append(token[0][-1])
        else:
            atoms.append(())
    literals_by_branch = list(map(_select_literals, branches))
    return tuple(chain.from_iterable(literals_by_branch)) if all(literals_by_branch) else ()


def _select_literals(atoms: list[str | Keywords]) -> Keywords:
    """Return the most selective run of characters, or group, among the concatenated `atoms`."""
    options: list[Keywords] = [()]
    for atom_type, run in groupby(atoms, type):
        if atom_type is not str:
            options += map(tuple, run)
        elif is_normalized("NFC", text := "".join(map(str, run))):
            options.append((text,))
    return max(options, key=lambda literals: min(map(len, literals), default=0))


def _is_searchable(character: str) -> bool:
    """Return whether a keyword search folds the case of `character` as RE2 does."""
    return character.isascii() or category(character) == "Lo"  # Letters that have no case.
