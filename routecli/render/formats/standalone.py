"""The text formats of a result that consists only of paragraphs and tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from routecli.render.document import Block, Headline, TextTable, unwrap_headers
from routecli.render.report_outline import ReportSection, SectionKind
lazy from routecli.render.formats.html.templates import render_template
lazy from routecli.render.formats.markdown import render_markdown_page


@dataclass(frozen=True)
class StandaloneDocument:
    """A result that is not a `Report`. Its first paragraph states the conclusion."""

    document_type: str
    subject: str
    paragraphs: Sequence[str]
    tables: Sequence[TextTable]
    warnings: Sequence[str]
    footer: str

    def iter_blocks(self) -> Iterator[Block]:
        """Yield the blocks for a terminal, which prints `warnings` separately."""
        yield Headline(self.paragraphs[0])
        yield from self.paragraphs[1:]
        yield from self.tables

    def render_markdown(self) -> str:
        sections = [ReportSection(SectionKind.POLICIES, table) for table in self.tables]
        heading = f"{self.document_type}: {self.subject}"
        return render_markdown_page(heading, self.paragraphs, sections, self.warnings, self.footer)

    def render_html(self) -> str:
        return render_template(
            "standalone.html",
            document_type=self.document_type,
            subject=self.subject,
            document=self,
            tables=map(unwrap_headers, self.tables),
        )
