"""The data files that litellm ships, located without importing it, which takes seconds."""

from importlib.util import find_spec
from pathlib import Path


def find_price_table_path() -> Path:
    """Return the path of litellm's JSON table of prices and context windows."""
    return _find_package_directory() / "model_prices_and_context_window_backup.json"


def find_tokenizer_directory() -> Path:
    """Return the directory of litellm's tokenizer vocabularies."""
    return _find_package_directory() / "litellm_core_utils" / "tokenizers"


def _find_package_directory() -> Path:
    spec = find_spec("litellm")
    assert spec and spec.origin, "litellm is a required dependency"
    return Path(spec.origin).parent
