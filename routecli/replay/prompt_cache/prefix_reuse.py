"""Estimates how much of the previous turn's prefix a turn can reuse, from the turns that could.

Clients edit a conversation's history, and more often after a pause. The share that is reused is
therefore regressed on the logarithm of the pause, among the turns that found the cache alive.
"""

import msgspec
import numpy as np

from routecli.base.arrays import Floats

# Pauses much shorter than this are treated alike.
_PAUSE_SCALE_S = 30
# With fewer turns, one changed prefix would determine the slope.
_MIN_TURNS_FOR_SLOPE = 100


class ReuseEstimate(msgspec.Struct, frozen=True):
    """The predicted reads of some turns, and the error of their total in tokens.

    Attributes:
        read_tokens: The expected reads of each predicted turn.
        influence: The influence of each observed turn on the total.
        residual_variance: The variance of the total from the predicted turns' own outcomes.
    """

    read_tokens: Floats
    influence: Floats
    residual_variance: float


def estimate_reuse(
    observed_reads: Floats,
    observed_limits: Floats,
    observed_gaps_s: Floats,
    limits: Floats,
    gaps_s: Floats,
) -> ReuseEstimate:
    """Predict the reads of turns that follow pauses of `gaps_s` and can read at most `limits`.

    The `observed_*` arrays describe at least one turn that found the cache alive. The fit is by
    least squares, weighted by `observed_limits`, with a slope that is never positive.
    """
    weights = observed_limits / observed_limits.sum()
    shares = np.minimum(observed_reads / observed_limits, 1)
    observed_x = np.log1p(observed_gaps_s / _PAUSE_SCALE_S)
    mean_x = weights @ observed_x
    observed_x -= mean_x
    x = np.log1p(gaps_s / _PAUSE_SCALE_S) - mean_x

    slope = 0.0
    sensitivities = weights * limits.sum()
    x_variance = weights @ observed_x**2
    if len(shares) >= _MIN_TURNS_FOR_SLOPE and x_variance > 1e-6:
        slope_weights = weights * observed_x / x_variance
        slope = min(float(slope_weights @ shares), 0.0)
        sensitivities += slope_weights * (limits @ x)
    mean_share = weights @ shares
    residuals = shares - mean_share - slope * observed_x
    predicted_shares = np.clip(mean_share + slope * x, 0, 1)
    # A turn reuses nearly all of the prefix or nearly none, so its variance is about binomial.
    residual_variance = float(limits**2 @ (predicted_shares * (1 - predicted_shares)))
    return ReuseEstimate(predicted_shares * limits, sensitivities * residuals, residual_variance)
