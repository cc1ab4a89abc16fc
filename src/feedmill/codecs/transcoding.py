"""Image files as PNG or JPEG bytes that give the right pixels when they are decoded as stored."""

import io
from collections.abc import Sequence

import numpy as np

from feedmill.codecs import images, jpeg, other_formats, png
from feedmill.codecs.pixels import Header
from feedmill.errors import RowError
from feedmill.kernels.codes import Array

_ORIENTATION = 0x0112  # The EXIF tag.
_TURNS, _QUARTER_TURNS = range(2, 9), range(5, 9)  # Its values.
_PNG_METADATA = (b"eXIf", b"type exif", b"exif\0", b"Exif\0", b":Orientation")


def portable_all(blobs: Sequence[bytes], rotates: bool) -> list[bytes]:
    """`portable` of each file, with no Python for an upright JPEG. A RowError has the row."""
    frames, results = jpeg.frames_of(blobs), list(blobs)
    needs_look = (frames[:, jpeg.HEIGHT] == 0) | (frames[:, jpeg.MAY_TURN] * rotates > 0)
    for row in np.flatnonzero(needs_look).tolist():
        try:
            results[row] = portable(blobs[row], rotates)
        except RowError as error:
            raise RowError(str(error), row, error.is_damage) from None
    return results


def turned_rows(blobs: Sequence[bytes]) -> list[int]:
    """Which files ask to be turned, found with no Python for each of the usual ones."""
    frames = jpeg.frames_of(blobs)
    rows = np.flatnonzero(frames[:, jpeg.HEIGHT] == 0).tolist()
    others = [row for row in rows if not png.is_bare(blobs[row])]
    joined = b"".join([blobs[row] for row in others])
    if not any(word in joined for word in (*_PNG_METADATA, b"EXIF")):
        others = []
    suspects = sorted({*others, *np.flatnonzero(frames[:, jpeg.MAY_TURN]).tolist()})
    return [row for row in suspects if _orientation(blobs[row])]


def portable(blob: bytes, rotates: bool) -> bytes:
    """The same bytes if they will do, and otherwise a PNG. Raises RowError for a bad image."""
    if images.encoding_of(blob) and not (rotates and _orientation(blob)):
        return blob
    return png.encode(upright_pixels(blob, rotates)[None])[0]


def portable_header(blob: bytes, rotates: bool) -> Header | None:
    """The header of `portable(blob)`, found with less work. None for a bad image."""
    header = images.header_of(blob)
    if header is None:
        return None
    orientation = _orientation(blob) if rotates else None
    if orientation in _QUARTER_TURNS:
        header = header._replace(height=header.width, width=header.height)
    is_kept = header.encoding == "jpeg" and not orientation
    return header if is_kept else header._replace(encoding="png")


def distinct_kinds(blobs: list[bytes]) -> list[bytes]:
    """The files less many that have another's header, found with no call for each."""
    frames = jpeg.frames_of(blobs)
    is_plain = (frames[:, jpeg.HEIGHT] > 0) & (frames[:, jpeg.MAY_TURN] == 0)
    rows = np.flatnonzero(is_plain).tolist()
    jpegs = dict(zip(map(tuple, frames[is_plain].tolist()), rows, strict=True))
    others = [blobs[row] for row in np.flatnonzero(~is_plain).tolist()]
    together = b"".join(others)
    if not any(word in together for word in (b"tRNS", *_PNG_METADATA)):
        pngs = {
            blob[: png.HEAD_SIZE] if blob[:8] == png.SIGNATURE else blob: blob for blob in others
        }
        others = list(pngs.values())
    return [blobs[row] for row in jpegs.values()] + others


def upright_pixels(blob: bytes, rotates: bool) -> Array:
    """Any image file as `(height, width, channels)`. Raises RowError for a bad one."""
    from PIL import Image, ImageOps

    def turned(plane: Array) -> Array:
        image = Image.fromarray(plane)
        image.getexif()[_ORIENTATION] = orientation
        return np.asarray(ImageOps.exif_transpose(image))

    pixels = images.stored_pixels(blob)
    orientation = _orientation(blob) if rotates else None
    if not orientation:
        return pixels
    # Plane by plane, since Pillow has no 16-bit colour.
    return np.stack([turned(plane) for plane in np.moveaxis(pixels, 2, 0)], axis=2)


def palette_as_indices(blob: bytes) -> bytes:
    """A file with a palette as a grey PNG of its indices, as a mask needs. Others stay as they are.

    It goes before `portable`, and keeps the orientation. Raises RowError for a bad image.
    """
    from PIL import Image
    from PIL.PngImagePlugin import PngImageFile

    header = images.header_of(blob)
    if header is None or header.encoding == "jpeg":
        return blob
    if header.encoding == "png" and not png.has_palette(blob):
        return blob
    if header.encoding == "png" and (grey := png.without_palette(blob)):
        return grey
    images.stored_pixels(blob)  # Reports damage.
    is_png = header.encoding == "png"
    image = PngImageFile(io.BytesIO(blob)) if is_png else other_formats.opened(blob)
    if image.mode != "P":
        return blob
    out = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(out, "png", compress_level=1, exif=image.getexif())
    return out.getvalue()


def colours_as_indices(blob: bytes) -> bytes:
    """`palette_as_indices` for a single channel. A palette of greys fits one as it is."""
    from PIL import Image

    indices = palette_as_indices(blob)
    if indices is blob:
        return blob
    palette = Image.open(io.BytesIO(blob)).getpalette() or []
    return blob if palette[::3] == palette[1::3] == palette[2::3] else indices


def _orientation(blob: bytes) -> int | None:
    """The turn that the metadata asks for, if any. Most files show at a glance that none does."""
    encoding = images.encoding_of(blob)
    if encoding == "jpeg" and not jpeg.frames_of([blob])[0, jpeg.MAY_TURN]:
        return None
    if encoding == "png" and not any(word in blob for word in _PNG_METADATA):
        return None
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    try:
        if encoding:
            images.checked_header(blob)  # Pillow may decode a PNG to reach its metadata.
            image = (PngImageFile if encoding == "png" else JpegImageFile)(io.BytesIO(blob))
        else:
            image = other_formats.opened(blob)
        # Pillow turns a TIFF as it decodes it.
        value = None if image.format == "TIFF" else image.getexif().get(_ORIENTATION)
    except Exception:  # Viewers, too, show an image with unreadable metadata as it is stored.
        return None
    return value if value in _TURNS else None
