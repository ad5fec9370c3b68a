"""Formatting of numbers."""

import pytest

from routecli.base.formatting import (
    format_duration,
    format_percent,
    format_score_delta,
    format_token_count,
    format_usd,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (format_usd(None), "unknown"),
        (format_usd(0), "$0.00"),
        (format_usd(-1e-15), "$0.00"),
        (format_usd(0.0000421), "$0.0000421"),
        (format_usd(0.5), "$0.50"),
        (format_usd(0.99999), "$1.00"),
        (format_usd(-1234.567), "-$1,234.57"),
        (format_percent(0.99996), "99.996%"),
        (format_percent(0.002, 0), "0.2%"),
        (format_percent(-1e-15), "0.0%"),
        (format_score_delta(-0.0001), "+0.0"),
        (format_duration(999.7), "1.0 s"),
        (format_token_count(9999), "9,999"),
        (format_token_count(999_990), "1.0M"),
    ],
)
def test_rounding_preserves_sign_and_magnitude(text, expected):
    assert text == expected
