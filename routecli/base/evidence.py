"""The evidence level of a reported cost, quality or latency."""

from enum import IntEnum


class EvidenceLevel(IntEnum):
    """How a value was obtained. Strongest first, so the maximum of several is the weakest."""

    MEASURED = 0
    ESTIMATED = 1
    ASSUMED = 2
    UNKNOWN = 3

    @property
    def label(self) -> str:
        """The name used in reports and in the JSON output."""
        return self.name.lower()
