"""The first records of a binary batch, explained."""

from feedmill.formats.cursor import ByteCursor, first_numbers
from feedmill.formats.diagnosis import Content, content_kind

_PLANE_BYTES = 32 * 32


def annotate(cursor: ByteCursor) -> None:
    if content_kind(cursor.data[:512]) in (Content.PICKLE, Content.ARCHIVE):
        return
    image_bytes = 3 * _PLANE_BYTES
    # Only the size tells CIFAR-100's records, which have two labels, from CIFAR-10's.
    size = cursor.file.size if cursor.file.read(0, 8) == cursor.data[:8] else len(cursor.data)
    fits_one, fits_two = (size % (image_bytes + count) == 0 for count in (1, 2))
    is_named_so = cursor.file.name.startswith(("train.", "test."))
    has_two = is_named_so if fits_one == fits_two else fits_two
    for record in range(2):
        for label in ("coarse label", "fine label") if has_two else ("label",):
            cursor.annotate(f"record {record}: the {label} is {cursor.take(1)[0]}")
        for colour in ("red", "green", "blue"):
            values = first_numbers(cursor.take(_PLANE_BYTES))
            cursor.annotate(f"the {colour} plane, 32 rows of 32 bytes: {values} ...", depth=1)
