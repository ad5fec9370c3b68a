"""Rounding in the tables of a spend report."""

import re

import routecli
from routecli.render.views.spending_tables import build_spend_change_table


def parse_cents(text):
    assert re.fullmatch(r"[+-]?\$[\d,]+\.\d\d", text)
    return int(re.sub(r"[$,.]", "", text))


def test_displayed_change_components_sum_to_displayed_total(two_month_log, models):
    report = routecli.report(two_month_log, models=models).figures
    table = build_spend_change_table(report.change, report)
    amounts_cents = [parse_cents(row[-1]) for row in table.rows]
    assert len(amounts_cents) == 5
    assert sum(amounts_cents) == parse_cents(table.footer[-1])
