"""The precision of displayed gate values."""

import pytest

from routecli.render.views.gate_tables import build_gates_table
from routecli.results.gates import GateResult


@pytest.mark.parametrize(
    ("gate_name", "limit", "actual", "expected_cells"),
    [
        ("max-cost", 1.5, 2.0, ["$1.50", "$2.00"]),
        ("max-cost", 0.069, 0.07, ["$0.069", "$0.070"]),
        ("max-cost", 1.0, 1.0004, ["$1.0000", "$1.0004"]),
        ("max-cost", 1.0, 0.001, ["$1.000", "$0.001"]),
        ("min-saving", 0.3, None, ["30.0%", "unknown"]),
        ("max-quality-drop", 0.01, -0.0, ["1.0 points", "0.0 points"]),
    ],
)
def test_decimals_distinguish_actual_from_limit(gate_name, limit, actual, expected_cells):
    gate = GateResult(name=gate_name, run="policy", limit=limit, actual=actual, passed=False)
    (row,) = build_gates_table([gate]).rows
    assert row[-2:] == expected_cells
