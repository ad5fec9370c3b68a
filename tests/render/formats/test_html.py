"""Escaping and self-containment of the HTML page, and its summary cards."""

import re

import pytest

import routecli
from routecli.render.charts.palette import THEME_COLORS
from routecli.render.formats.html.summary_cards import build_metric_cards
from tests.render.helpers import DISPLAYED_LABELS, ParsedHtml, build_task


def test_page_escapes_labels_and_is_self_contained(special_labels_result):
    html = special_labels_result.render("html")
    page = ParsedHtml(html)
    assert page.texts >= DISPLAYED_LABELS
    assert not page.tags & {"script", "img", "link", "a", "iframe", "image"}
    assert not [name for name, _ in page.attributes if name.startswith("on")]
    urls = [value for name, value in page.attributes if name.endswith(("src", "href"))]
    assert all(url.startswith("#") for url in urls)
    assert not re.search(r"url\((?!#)|@import", html)
    element_ids = [value for name, value in page.attributes if name == "id"]
    assert len(element_ids) == len(set(element_ids))
    assert html.count("<figure") == 5


def test_every_css_variable_is_defined(write_file, models):
    log = write_file("log.jsonl", [build_task("large", None, latency_ms=None)])
    html = routecli.report(log, models=models).render("html")
    used_variables = set(re.findall(r"var\(--([\w-]+)\)", html))
    defined_variables = set(re.findall(r"--([\w-]+):", html))
    assert set(THEME_COLORS) <= used_variables <= defined_variables


@pytest.mark.parametrize(
    ("policy_level", "recorded_level", "expected_suffix"),
    [
        ("estimated", "assumed", ", assumed"),
        ("estimated", "measured", ", estimated"),
        ("assumed", "unknown", ", partly unknown"),
    ],
)
def test_saving_card_shows_weakest_evidence_level(
    two_month_log, models, policy_level, recorded_level, expected_suffix
):
    report = routecli.simulate("small", two_month_log, models=models).figures
    report.policies[0].evidence.cost = policy_level
    report.recorded.evidence.cost = recorded_level
    saving_card = build_metric_cards(report)[1]
    assert saving_card.detail.endswith(expected_suffix)
