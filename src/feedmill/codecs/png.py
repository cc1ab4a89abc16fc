"""PNG: headers, 16-bit colour (which Pillow cuts to 8 bits), and writing whole stacks at once."""

import functools
import io
import struct
import zlib
from collections.abc import Sequence

import numpy as np

from feedmill import kernels
from feedmill.codecs.pixels import Header, joined_bytes, pixels_of
from feedmill.kernels.codes import Array, offsets_of, view
from feedmill.kernels.twins.png import MODES, chunks

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEAD_SIZE = 33  # The signature and the IHDR chunk.
_IHDR = struct.Struct(">IIBBBBB")  # Width, height, bits, colour type, two zeros, interlacing.
_BITS_AT, _COLOUR_AT, _INTERLACING_AT = 24, 25, 28
_PALETTE = 3
_CHANNELS = {0: 1, 2: 3, _PALETTE: 3, 4: 2, 6: 4}
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_MOST_PIXELS_PER_BYTE = 8 * 1032  # One bit each, at the best ratio that deflate can reach.
_SUB_FILTER = 1
_SMALL_IMAGE, _SHORT_STREAM = 2048, 384  # Bytes.
_PALETTE_CHUNKS = (b"PLTE", b"tRNS", b"bKGD", b"hIST", b"sBIT", b"iCCP")


def header_of(blob: bytes) -> Header | None:
    header = _parsed_head(blob[:HEAD_SIZE])
    if header and blob[_COLOUR_AT] == _PALETTE and b"tRNS" in blob:
        kinds = (kind for kind, _, _ in chunks(blob, HEAD_SIZE))
        if next((kind for kind in kinds if kind in (b"tRNS", b"IDAT")), None) == b"tRNS":
            return header._replace(channels=4)
    return header


@functools.lru_cache(1024)
def _parsed_head(head: bytes) -> Header | None:
    if len(head) < HEAD_SIZE or head != SIGNATURE + _chunk(b"IHDR", head[16:29]):
        return None
    width, height, bits, colour, *_ = _IHDR.unpack_from(head, 16)
    if colour not in _CHANNELS or not width or not height:
        return None
    return Header("png", "uint16" if bits == 16 else "uint8", height, width, _CHANNELS[colour])


def is_bare(blob: bytes) -> bool:
    """Whether a file has just three chunks, which leaves no room for metadata."""
    return len(blob) == int.from_bytes(blob[HEAD_SIZE : HEAD_SIZE + 4]) + HEAD_SIZE + 24


def has_palette(blob: bytes) -> bool:
    return blob[_COLOUR_AT] == _PALETTE


def without_palette(blob: bytes) -> bytes | None:
    """A grey file of a palette's indices, if they have 8 bits: its data is the very same."""
    if blob[_BITS_AT] != 8:
        return None
    fields = blob[16:_COLOUR_AT] + b"\0" + blob[_COLOUR_AT + 1 : _INTERLACING_AT + 1]
    kept, at = [SIGNATURE, _chunk(b"IHDR", fields)], HEAD_SIZE
    while at < len(blob):
        end = at + 12 + int.from_bytes(blob[at : at + 4])
        if blob[at + 4 : at + 8] not in _PALETTE_CHUNKS:
            kept.append(blob[at:end])
        at = end
    return b"".join(kept)


def is_too_short(blob: bytes, header: Header) -> bool:
    """Whether so few bytes cannot hold so many pixels."""
    return header.height * header.width > _MOST_PIXELS_PER_BYTE * len(blob)


def decode_plain(blobs: Sequence[bytes], out: Array) -> Array:
    """Decode into `out` the ordinary 8-bit files of just its shape. Returns a mask of those."""
    height, width, channels = out.shape[1:]
    sizes = np.fromiter(map(len, blobs), np.int64, len(blobs))
    head, done = _head(height, width, channels, 8), np.empty(len(blobs), bool)
    starts = offsets_of(sizes)[:-1]
    kernels.run.decode_pngs(b"".join(blobs), starts, sizes, head, height, channels, out, done)
    return done


def decode(blob: bytes, header: Header, wants_alpha: bool) -> Array:
    """Any one file, as `(height, width, channels)`."""
    from PIL.PngImagePlugin import PngImageFile

    bodies = []
    for kind, body, is_intact in chunks(blob, HEAD_SIZE):
        if kind == b"IHDR":
            raise ValueError("it has two headers")
        if kind == b"IDAT":
            if not is_intact:  # Pillow does not look, and may give wrong pixels.
                raise ValueError("its data is cut short or fails its checksum")
            bodies.append(body)
    if header.dtype == "uint16":
        return _deep_pixels(b"".join(bodies), header, blob[_INTERLACING_AT])
    return pixels_of(PngImageFile(io.BytesIO(blob)), header.channels, wants_alpha)


def _deep_pixels(stream: bytes, header: Header, interlacing: int) -> Array:
    from PIL import Image

    def unpacked(mode: str, layout: str) -> Array:
        size = header.width, header.height
        return np.asarray(Image.frombytes(mode, size, stream, "zip", layout, interlacing))

    if header.channels <= 2:  # Each byte passes as an 8-bit channel.
        mode = MODES[2 * header.channels]
        return unpacked(mode, mode).view(">u2").astype(np.uint16)
    mode = MODES[header.channels]
    return joined_bytes(unpacked(mode, f"{mode};16B"), unpacked(mode, f"{mode};16L"))


def encode(stack: Array) -> list[bytes]:
    """Each image of a uint8 or uint16 stack `(n, height, width, channels)`."""
    height, width, channels = stack.shape[1:]
    head, end = _head(height, width, channels, 8 * stack.itemsize), _chunk(b"IEND", b"")
    streams = _deflated(_filtered(stack), is_grey=channels * stack.itemsize == 1)
    return [head + _chunk(b"IDAT", stream) + end for stream in streams]


def _deflated(images: Array, is_grey: bool) -> list[bytes]:
    """On a small grey image that is mostly runs, zlib takes far longer and saves few bytes."""
    rows = images.reshape(len(images), -1)
    short, sizes = np.empty((len(rows), _SHORT_STREAM), np.uint8), np.zeros(len(rows), np.int64)
    if is_grey and rows.shape[1] <= _SMALL_IMAGE:
        kernels.run.deflate_runs(rows, short, sizes)
    streams = kernels.run.slice_bytes(short, np.arange(len(rows)) * _SHORT_STREAM, sizes)
    # zlib, since isal's output varies with the CPU. Higher levels gain little on images.
    return [stream or zlib.compress(view(rows[n]), 1) for n, stream in enumerate(streams)]


def _filtered(stack: Array) -> Array:
    """Scanlines. Photos pack best as differences from the left, and flat drawings as they are."""
    count, height = stack.shape[:2]
    step = stack.shape[3] * stack.itemsize
    stored = np.ascontiguousarray(stack, stack.dtype.newbyteorder(">"))
    values = stored.view(np.uint8).reshape(count, height, -1)
    lines = np.empty((count, height, 1 + values.shape[2]), np.uint8)
    lines[..., 0] = _SUB_FILTER
    lines[..., 1 : 1 + step] = values[..., :step]
    np.subtract(values[..., step:], values[..., :-step], out=lines[..., 1 + step :])
    is_flat = 2 * np.count_nonzero(lines.reshape(count, -1), axis=1) < lines[0].size
    lines[is_flat, :, 0] = 0
    lines[is_flat, :, 1:] = values[is_flat]
    return lines


def _head(height: int, width: int, channels: int, bits: int) -> bytes:
    fields = _IHDR.pack(width, height, bits, _COLOUR_TYPES[channels], 0, 0, 0)
    return SIGNATURE + _chunk(b"IHDR", fields)


def _chunk(kind: bytes, body: bytes) -> bytes:
    checked = kind + body
    return len(body).to_bytes(4) + checked + zlib.crc32(checked).to_bytes(4)
