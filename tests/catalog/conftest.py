"""The fixtures of the catalog's tests."""

import os
from unittest.mock import patch

import pytest


@pytest.fixture(scope="session")
def litellm():
    # Without this variable, importing litellm downloads its price table.
    with patch.dict(os.environ, LITELLM_LOCAL_MODEL_COST_MAP="True"):
        import litellm
    return litellm
