"""Telling compression by content, and packing and unpacking streams in bounded memory."""

import contextlib
import io
import os
import re
import zlib
from collections.abc import Generator
from typing import Any, BinaryIO, cast

from feedmill import limits
from feedmill.errors import FormatError
from feedmill.kernels.codes import view
from feedmill.storage import decompressors, zstd
from feedmill.storage.bombs import check_unpacked
from feedmill.storage.decompressors import StreamError, Unpacked
from feedmill.storage.files import File, UnskippableError

# Those that are written. Hadoop's "snappy" is only read.
SUFFIXES = {"gzip": ".gz", "zlib": ".zlib", "xz": ".xz", "bzip2": ".bz2", "zstd": ".zst"}
_WRITTEN_BY_SUFFIX = {suffix: name for name, suffix in SUFFIXES.items()} | {".zstd": "zstd"}
_READ_SUFFIXES = {*_WRITTEN_BY_SUFFIX, ".snappy", ".deflate"}
_ALIASES = {"gz": "gzip", "bz2": "bzip2", "zz": "zlib", "zst": "zstd", "zstandard": "zstd"}
_UNREADABLE_SIGNATURES = {
    (b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18"): "LZ4",
    (b"\xff\x06\0\0sNaPpY", b"\x82SNAPPY\0"): "Snappy's own framing",
    (b"\x89LZO\0",): "LZO",
    (b"LZIP\x01",): "lzip",
}
# These have no signature, or one that a TFRecord may begin with, so only a name tells them.
_UNREADABLE_SUFFIXES = {
    ".br": "Brotli",
    ".lz4": "LZ4",
    ".lzma": "legacy LZMA",
    ".lzo_deflate": "LZO",
    ".Z": "Unix compress",
}
_LOOKS_LIKE_TEXT = re.compile(rb"x\^[\t\r\n -~]*")  # "x^" is also a zlib header.
_SIGNATURE_BYTES = 16
_SUSPECT_BYTES = decompressors.OUTPUT_BYTES  # More than a peek takes.


class CutShortError(FormatError):
    """The file ends early, and nothing speaks against the bytes that it has."""


class UnreadableCompressionError(UnskippableError):
    """The file may well be sound, but is compressed in a way that feedmill cannot unpack."""


def unreadable_compression(head: bytes, name: str = "") -> str | None:
    """The name of a compression that a file has and feedmill cannot read."""
    if feature := zstd.unreadable_feature(head):
        return f"Zstandard and {feature}"
    for signatures, compression in _UNREADABLE_SIGNATURES.items():
        if head.startswith(signatures):
            return compression
    suffix = os.path.splitext(name)[1]
    return _UNREADABLE_SUFFIXES.get(suffix) if head and not compression_of(head) else None


def _require_readable(file: File, compression: str | None) -> None:
    if compression not in (None, "snappy", *SUFFIXES):
        raise UnreadableCompressionError(
            f"it is compressed with {compression}, which feedmill cannot read. Unpack it, or "
            f"compress it with one of {', '.join(SUFFIXES)}.",
            file.path,
        )


def refuse_unreadable_suffix(file: File) -> None:
    """For a file that the user chose, whose content alone would not say what it is."""
    if os.path.splitext(file.name)[1] in _UNREADABLE_SUFFIXES:
        _require_readable(file, peek(file)[0])


def compression_of(head: bytes) -> str | None:
    """The readable compression that a file's first ten bytes announce."""
    # pzstd begins with a frame that is to be skipped.
    if head.startswith(zstd.MAGIC) or (head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5):
        return "zstd"
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if head.startswith(b"\xfd7zXZ\0"):
        return "xz"
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bzip2"
    # Of the legal zlib headers, those that libraries write; others are also plain text.
    if head[:2] in (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"):
        return "zlib"
    is_small_window = len(head) > 1 and head[0] in range(0x08, 0x78, 0x10) and head[1] >= 0x80
    if is_small_window and int.from_bytes(head[:2], "big") % 31 == 0 and not head[1] & 0x20:
        return "zlib"
    return None


def chosen_compression(requested: str | None, path: str = "") -> str | None:
    """A `compression=` argument in its usual spelling. None leaves the choice to the suffix."""
    if requested is None:
        return _suffix_compression(path)
    name = _ALIASES.get(str(requested).lower(), str(requested).lower())
    if name in ("", "none"):
        return None
    if name not in SUFFIXES:
        raise ValueError(f"compression is {requested!r}; use one of {', '.join(SUFFIXES)} or none")
    return name


def _suffix_compression(path: str) -> str | None:
    suffix = os.path.splitext(path)[1]
    if suffix in (*_UNREADABLE_SUFFIXES, *(_READ_SUFFIXES - _WRITTEN_BY_SUFFIX.keys())):
        raise ValueError(
            f"feedmill does not write {suffix} files; end the name in one of "
            f"{', '.join(SUFFIXES.values())}"
        )
    return _WRITTEN_BY_SUFFIX.get(suffix.lower())


def without_suffix(name: str) -> str:
    """A file name less its compression suffixes."""
    stem, _, suffix = name.rpartition(".")
    packed = stem and f".{suffix.lower()}" in _READ_SUFFIXES
    return without_suffix(stem) if packed else name


def compressor(compression: str) -> Any:
    """An object with `compress` and `flush`. Not isal's, whose output varies with the CPU."""
    if compression in decompressors.WINDOW_BITS:
        return zlib.compressobj(wbits=decompressors.WINDOW_BITS[compression])
    if compression == "zstd":
        return zstd.Compressor()
    import bz2
    import lzma

    return lzma.LZMACompressor() if compression == "xz" else bz2.BZ2Compressor()


def _unpack(file: File, compression: str, careful_from: int | None) -> Generator[Unpacked]:
    if compression == "zstd":
        return zstd.unpack(file, careful_from)
    if compression == "snappy":
        return decompressors.unpack_hadoop_snappy(file)
    return decompressors.unpack_members(file, compression, careful_from)


def _unless_bomb(file: File, compression: str, careful_from: int | None) -> Generator[bytes]:
    """The content, unless it is a compression bomb."""
    size, has_looked_ahead = 0, False
    for piece, used in _unpack(file, compression, careful_from):
        size += len(piece)
        _check_so_far(size, used, file)
        # Parsing all that the limit allows could take minutes, and unpacking it takes a moment.
        if size > max(_SUSPECT_BYTES, limits.HELD_RATIO * used) and not has_looked_ahead:
            has_looked_ahead = True
            _look_ahead(file, compression)
        yield piece


def _look_ahead(file: File, compression: str) -> None:
    size = 0
    with contextlib.suppress(StreamError):  # It is raised in its turn.
        for piece, used in _unpack(file, compression, None):
            size += len(piece)
            if size > limits.TRUSTED_BYTES:
                return _check_so_far(size, used, file)
    return None


def _check_so_far(size: int, used: int, file: File) -> None:
    if size > limits.TRUSTED_BYTES:
        check_unpacked(size, used * file.stored_size / file.size, file.path)


def _pieces(file: File, compression: str) -> Generator[bytes]:
    """The unpacked content. An error comes only after all that can be read before it."""
    given, careful_from = 0, None
    while True:
        seen = 0
        try:
            for piece in _unless_bomb(file, compression, careful_from):
                seen += len(piece)
                if seen > given:
                    yield piece[given - seen :]
                    given = seen
            return
        except StreamError as error:
            damage, failed_at = error.damage, error.careful_from
        if failed_at is None or careful_from is not None:
            break
        careful_from = failed_at
    reason = f"is damaged ({damage})"
    if damage is None:
        reason = f"is cut short: its {file.size:,} bytes stop before its trailer ends"
    raise (CutShortError if damage is None else FormatError)(
        f"the {compression} stream {reason}, after {given:,} unpacked bytes. "
        "Download or copy the file again.",
        file.path,
        offset=given,
    )


class _Unpacking(io.RawIOBase):
    def __init__(self, file: File, compression: str) -> None:
        self._pieces = _pieces(file, compression)
        self._rest = memoryview(b"")
        self._error: FormatError | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        room, filled = view(buffer), 0
        while filled < len(room) and not self._error:
            try:
                self._rest = self._rest or memoryview(next(self._pieces))
            except StopIteration:
                break
            except FormatError as error:
                self._error = error
                break
            part, self._rest = self._rest[: len(room) - filled], self._rest[len(room) - filled :]
            room[filled : filled + len(part)] = part
            filled += len(part)
        if self._error and not filled:
            raise self._error
        return filled

    def close(self) -> None:
        self._pieces.close()
        super().close()


def open_stream(file: File, compression: str | None) -> BinaryIO:
    """The file's unpacked content, to be read in order.

    A read is short only at the end or just before damage, which the next read raises as a
    FormatError. So read until nothing comes: only then has the trailer been checked.
    """
    _require_readable(file, compression)
    return cast(BinaryIO, _Unpacking(file, compression)) if compression else file.stream()


def peek(file: File, size: int = 512) -> tuple[str | None, bytes]:
    """A file's compression and the start of its unpacked content, as far as it can be read.

    A compression that cannot be read comes with the stored bytes, and `open_stream` refuses it.
    """
    head = file.read(0, max(size, _SIGNATURE_BYTES))
    if unreadable := unreadable_compression(head, file.name):
        return unreadable, head[:size]
    is_named_snappy = file.name.endswith(".snappy")
    compression = compression_of(head)
    # Hadoop writes an empty part as one block of no bytes.
    if decompressors.may_be_hadoop_snappy(head) or (is_named_snappy and head == bytes(4)):
        compression = compression or "snappy"
    if compression is None or _LOOKS_LIKE_TEXT.fullmatch(head):
        return None, head[:size]
    try:
        with open_stream(file, compression) as stream:
            return compression, stream.read(size)
    except UnskippableError:
        raise
    except FormatError:
        # Text may begin with "x^", and an IDX file as Snappy blocks do.
        is_doubtful = head.startswith(b"x^") or (compression == "snappy" and not is_named_snappy)
        return (None, head[:size]) if is_doubtful else (compression, b"")
