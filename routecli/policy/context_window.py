"""The context-window check shared by the replay and the runtime router."""

import numpy as np

from routecli.base.arrays import Bools, Floats
from routecli.catalog.model import ModelInfo


def exceeds_context_window(model: ModelInfo, input_tokens: Floats | float) -> Bools:
    """Return whether each of `input_tokens` is greater than the context window of `model`.

    `input_tokens` are counted as `model` counts them. An unknown count or window never exceeds.
    """
    return np.asarray(input_tokens > (model.context_window or np.inf))
