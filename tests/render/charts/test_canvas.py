"""Text and fonts in exported charts."""

from xml.etree import ElementTree

from routecli.render.charts import canvas
from routecli.render.charts.registry import build_charts
from tests.render.helpers import DISPLAYED_LABELS


def test_svg_labels_are_text_elements(special_labels_result):
    svg = build_charts(special_labels_result.figures)["daily-spend"].render_files()["svg"]
    labels = {element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")}
    assert labels >= DISPLAYED_LABELS


def test_png_is_omitted_if_glyph_has_no_font(special_labels_result, monkeypatch):
    monkeypatch.setattr(canvas, "_CJK_FONTS", ())
    charts = build_charts(special_labels_result.figures)
    assert list(charts["daily-spend"].render_files()) == ["svg"]
    assert charts["change"].render_files()["png"].startswith(b"\x89PNG")
