"""The facts about models that the price libraries lack, from `model_facts.toml`."""

import re
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from routecli.catalog.token_counting import TokenizerName

DEFAULT_CACHE_TTL_S = 300.0


class ModelFacts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The values of the `ModelInfo` fields of the same names."""

    tokenizer: TokenizerName | None = None
    token_scale: float = 1.0
    cache_ttl_s: float = DEFAULT_CACHE_TTL_S
    cache_min_tokens: float = 0
    max_output_tokens: int | None = None


@lru_cache(maxsize=4096)
def find_model_facts(name: str) -> ModelFacts:
    """Return the facts about the model `name`. Some apply only if it has its provider prefix."""
    values: dict[str, object] = {}
    for pattern, entry_values in _read_entries():
        if pattern.search(name.lower()):
            values = entry_values | values
    return msgspec.convert(values, ModelFacts)


@cache
def _read_entries() -> list[tuple[re.Pattern[str], dict[str, object]]]:
    """Read each entry's pattern and values."""
    document = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes())
    entries = []
    for entry in document["facts"]:
        del entry["source"]
        entries.append((re.compile(entry.pop("pattern")), entry))
    return entries
