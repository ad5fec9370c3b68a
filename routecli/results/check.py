"""The result of `routecli check`."""

from typing import Literal

from msgspec import Struct

from routecli.results.warnings import ResultWithWarnings

type Severity = Literal["error", "warning", "note"]


class Finding(Struct, frozen=True):
    """One problem in a policy."""

    code: str  # A stable snake_case identifier. `message` may change between releases.
    severity: Severity
    place: str  # `file:line`, or the policy name if the policy has no file.
    message: str


class CheckResult(ResultWithWarnings):
    """The findings for one or more policies."""

    policies: list[str]
    tasks: int | None  # None if no workload was given.
    findings: list[Finding]

    def count_findings(self, severity: Severity) -> int:
        """Count the findings that have `severity`."""
        return sum(finding.severity == severity for finding in self.findings)
