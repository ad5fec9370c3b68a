"""Escaping in the Markdown format."""

import re

from markdown_it import MarkdownIt

from tests.render.helpers import DISPLAYED_LABELS, ParsedHtml


def test_markdown_escapes_labels_and_disables_autolinks(special_labels_result):
    markdown = special_labels_result.render("markdown")
    page = ParsedHtml(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))
    assert page.texts >= DISPLAYED_LABELS
    assert not page.tags & {"script", "img", "a", "em"}
    text_outside_code = re.sub(r"`routecli [^`]*`", "", markdown)
    assert not re.search(r"@someone|#12|http://", text_outside_code)
