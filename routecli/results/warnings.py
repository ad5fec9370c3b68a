"""The warning keys that every JSON result has."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct

from routecli.base.diagnostics import Diagnostic


class ResultWithWarnings(Struct, kw_only=True):
    """A result with its warnings as text in `warnings`, and with codes in `diagnostics`."""

    warnings: list[str] = []
    diagnostics: list[Diagnostic] = []

    def add_warnings(self, diagnostics: Iterable[Diagnostic]) -> Self:
        """Append each of `diagnostics` whose message is not yet present, and return `self`."""
        for diagnostic in diagnostics:
            if diagnostic.message not in self.warnings:
                self.warnings.append(diagnostic.message)
                self.diagnostics.append(diagnostic)
        return self
