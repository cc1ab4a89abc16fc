"""What the segments at the start of a JPEG say."""

import re
import struct

from feedmill.kernels.codes import Ints

SIGNATURE = b"\xff\xd8\xff"
_FRAME = struct.Struct(">BHHB")  # Bits, height, width, components.
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BARE_MARKERS = frozenset([0x00, 0x01, 0xFF, *range(0xD0, 0xD9)])  # No length follows these.
_END_MARKERS = (0xD9, 0xDA)
_APP1, _ORIENTATION, _SHORT = 0xE1, 0x0112, 3
_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_XMP_TURN = re.compile(rb':Orientation(>[2-8].|="[2-8])', re.DOTALL)


def read_jpeg_headers(files: tuple[bytes, ...], out: Ints, /) -> None:
    """Give each file a row of `out`: its height, width, components, and whether it may be turned.

    The first three are 0 for what is no 8-bit JPEG. The last is 0 only if neither EXIF nor XMP
    can ask for a turn; what they do ask for is Pillow's to say.
    """
    for file, row in zip(files, out, strict=True):
        row[:] = _header(file) if file.startswith(SIGNATURE) else 0


def _header(file: bytes) -> tuple[int, ...]:
    at, frame, may_turn = 2, None, False
    # Decoders pass over stray bytes between segments.
    while 0 <= (at := file.find(b"\xff", at)) <= len(file) - 4 - _FRAME.size:
        marker, length = file[at + 1], file[at + 2] << 8 | file[at + 3]
        if marker in _END_MARKERS:
            break
        if marker in _FRAME_MARKERS:
            frame = frame or _FRAME.unpack_from(file, at + 4)
        elif marker == _APP1 and 8 <= length <= len(file) - at - 2:
            body = file[at + 4 : at + 2 + length]
            is_exif = body.startswith(b"Exif\0\0")
            may_turn |= _exif_may_turn(body[6:]) if is_exif else bool(_XMP_TURN.search(body))
        at += 1 if marker in _BARE_MARKERS else 2 + length
    return *(frame[1:] if frame and frame[0] == 8 and all(frame[1:3]) else (0, 0, 0)), may_turn


def _exif_may_turn(tiff: bytes) -> bool:
    try:
        order = _BYTE_ORDERS[tiff[:4]]
        (at,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, at)
        entries = [
            struct.unpack_from(f"{order}HHIH2x", tiff, at + 2 + 12 * i) for i in range(count)
        ]
    except (KeyError, struct.error):
        return True
    return any(
        tag == _ORIENTATION and ((kind, values) != (_SHORT, 1) or value > 1)
        for tag, kind, values, value in entries
    )
