"""The first bytes of a file, field by field, for someone who is learning its format.

It explains and does not judge, so it also works on a file that `open` refuses.
"""

from typing import Any, NamedTuple

from feedmill.formats.cursor import ByteCursor, ByteSpan, EndOfBytesError
from feedmill.formats.diagnosis import diagnose
from feedmill.formats.registry import format_named
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.tools.preview import short_text

_HEAD_BYTES = 16 << 20  # Room for a whole first record, unless it is a very large one.
_PLAIN_LINES, _PLAIN_WIDTH = 8, 16


class Anatomy(NamedTuple):
    path: str
    compression: str | None  # With compression, offsets count unpacked bytes.
    parts: list[ByteSpan]
    remark: str | None

    def as_json(self) -> dict[str, Any]:
        parts = [part._asdict() | {"start": part.start.hex(" ")} for part in self.parts]
        return self._asdict() | {"parts": parts}


def explain(file: File, format_name: str | None) -> Anatomy:
    """A file of no format, or of one with no fixed layout, gets a plain dump."""
    format = format_named(format_name) if format_name else None
    compression, remark = format.compression_of(file) if format else peek(file)[0], None
    head = peek(file, _HEAD_BYTES)[1] if compression else file.read(0, _HEAD_BYTES)
    cursor = ByteCursor(head, file, short_text)
    try:
        if format and format.annotate:
            format.annotate(cursor)
    except EndOfBytesError:
        remark = "The file ends here." if len(head) < _HEAD_BYTES else "The rest is not shown."
    if not cursor.parts:
        found = diagnose(head[:512])
        remark = f"The file is {found.words}." if found else None
        while cursor.remaining and len(cursor.parts) < _PLAIN_LINES:
            line = cursor.take(min(cursor.remaining, _PLAIN_WIDTH))
            cursor.annotate("".join(chr(byte) if 32 <= byte < 127 else "." for byte in line))
    return Anatomy(file.path, compression, cursor.parts, remark)
