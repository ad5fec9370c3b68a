"""Totals, formula escaping and encoding of the CSV format."""

import codecs
import csv
import io
import json
from pathlib import Path

import pytest

from tests.render.helpers import build_task


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_formulas_are_escaped(special_labels_result):
    rows = parse_csv(special_labels_result.render("csv"))
    assert "'=HYPERLINK(1)" in {row["value"] for row in rows}
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "@", "+"))]


def test_every_breakdown_sums_to_json_total(two_month_log, cli):
    report = json.loads(cli("report --by category --format json").stdout)
    rows = parse_csv(cli("report --by category --format csv").stdout)

    def sum_cost_usd(breakdown):
        return sum(float(row["cost_usd"]) for row in rows if row["breakdown"] == breakdown)

    for breakdown in ("total", "model", "month", "day", "by category"):
        assert sum_cost_usd(breakdown) == pytest.approx(report["recorded"]["cost_usd"])
    assert sum_cost_usd("change") == pytest.approx(report["change"]["total_usd"])


def test_non_ascii_file_starts_with_byte_order_mark(write_file, models, cli):
    write_file("log.jsonl", [build_task("large", None, category="代码")])
    cli("report log.jsonl --models models.yaml --by category -o out.csv")
    assert Path("out.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"role,")
