"""Skip the lines of a log that have no usage, which is much faster than decoding them."""

import msgspec

_NEWLINE, _OPENING_BRACE = b"\n{"
_LINE_ENDINGS = (b"}", b"}\r")


class LineFilter(msgspec.Struct, frozen=True):
    """Selects lines by the bytes around the opening brace of their first nested object.

    Attributes:
        skipped_keys: A line is skipped if one of these precedes the brace.
        parent_key: A line is also skipped if this precedes the brace, and one of `skipped_objects`
            starts at it.
    """

    skipped_keys: tuple[bytes, ...]
    parent_key: bytes
    skipped_objects: tuple[bytes, ...]

    def clear_lines(self, data: bytes) -> bytes:
        """Empty the skipped lines of `data`, keeping their newlines. A truncated line is kept."""
        # These are bound once, because the loop runs for every line.
        find, starts_with, ends_with = data.find, data.startswith, data.endswith
        skipped_keys, skipped_objects = self.skipped_keys, self.skipped_objects
        view = memoryview(data)
        kept_slices = []
        kept_start = line_start = 0
        while (line_end := find(_NEWLINE, line_start)) >= 0:
            brace = find(_OPENING_BRACE, line_start + 1, line_end)
            is_skipped = brace > 0 and (
                ends_with(skipped_keys, line_start, brace)
                or (starts_with(skipped_objects, brace) and ends_with(self.parent_key, 0, brace))
            )
            if is_skipped and ends_with(_LINE_ENDINGS, line_start, line_end):
                kept_slices.append(view[kept_start:line_start])
                kept_start = line_end
            line_start = line_end + 1
        return b"".join([*kept_slices, view[kept_start:]]) if kept_slices else data
