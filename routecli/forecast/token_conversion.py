"""Convert the token counts of the reference calls to another model's tokenizer."""

import numpy as np

from routecli.base.arrays import Floats, Ints, take
from routecli.catalog.model import ModelInfo
from routecli.catalog.token_counting import estimate_token_ratio
from routecli.forecast.outcome_index import OutcomeIndex


def convert_reference_tokens(
    outcome_index: OutcomeIndex, model: ModelInfo, tokens: Floats, tasks: Ints
) -> Floats:
    """Scale `tokens`, as counted by the reference model of each of `tasks`, to `model`.

    A count is unchanged if either tokenizer is unknown. A task without text is taken as English.
    """
    if not model.tokenizer:
        return tokens
    sources = [(logged.tokenizer, logged.token_scale) for logged in outcome_index.logged_models]
    for tokenizer, scale in set(sources) - {(model.tokenizer, model.token_scale)}:
        if not tokenizer:
            continue
        is_source_by_code = [source == (tokenizer, scale) for source in sources]
        uses_source = outcome_index.reference_call_models.take(tasks).map_values(
            is_source_by_code, False
        )
        cjk_share = np.nan_to_num(take(outcome_index.workload.tasks.wide_share, tasks))
        ratio = estimate_token_ratio(tokenizer, model.tokenizer, cjk_share)
        tokens = np.where(uses_source, tokens * ratio * (model.token_scale / scale), tokens)
    return tokens
