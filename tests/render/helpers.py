"""Test data and an HTML parser shared by the rendering tests."""

from html.parser import HTMLParser

OUTPUT_FORMATS = ("table", "json", "markdown", "csv", "html")
PRIVATE_PROMPT = "a prompt that must stay private"
# Labels with HTML, spreadsheet, mathtext, Markdown or ANSI syntax, and one in a CJK script.
SPECIAL_LABELS = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    "=HYPERLINK(1)",
    r"$\frac{$ a|b `c` *d* _e_",
    "[link](http://example.test) @someone #12",
    "\x1b[31mred",
    "代码审查",
]
DISPLAYED_LABELS = {label.replace("\x1b", "\\x1b") for label in SPECIAL_LABELS}


def build_task(model, timestamp, **fields):
    return {
        "model": model,
        "timestamp": timestamp,
        "prompt": PRIVATE_PROMPT,
        "input_tokens": 100_000,
        "output_tokens": 1000,
        "score": 1,
        "latency_ms": 900,
        **fields,
    }


class ParsedHtml(HTMLParser):
    """The tag names, attributes and text nodes of an HTML document."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.texts = set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.add(text.replace("\N{ZERO WIDTH SPACE}", ""))
