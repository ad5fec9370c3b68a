import pytest

from routecli.analysis.gate_thresholds import parse_gate_thresholds
from routecli.base.errors import InputError


@pytest.mark.parametrize(
    ("gates", "expected_pattern"),
    [
        ({"max_quality_drop": 1}, "max-quality-drop is 1.* 1%"),
        ({"min_saving": "30"}, "min-saving is '30'.* 30%"),
        ({"min_saving": "130%"}, "min-saving is '130%'"),
        ({"max_cost": "1,5"}, "max-cost is '1,5'"),
        ({"max_cost": -1}, "max-cost is -1"),
        ({"max_cost": "50%"}, "max-cost is '50%'"),
        ({"max_cost": True}, "max-cost is True"),
        ({"max_p95_ms": "nan"}, "max-p95-ms is 'nan'"),
        ({"max_costs": 1}, "'max_costs'.*'max_cost'"),
    ],
)
def test_ambiguous_threshold_is_rejected(gates, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        parse_gate_thresholds(gates)


@pytest.mark.parametrize(("yaml_value", "expected_text"), [("30", "30"), ("", "empty")])
def test_invalid_threshold_in_settings_reports_line(write_file, cli, yaml_value, expected_text):
    write_file("routecli.yaml", f"workloads: log.jsonl\ngates:\n  min-saving: {yaml_value}\n")
    assert f"routecli.yaml:3: min-saving is {expected_text}" in cli("report", exit_code=2).stderr
