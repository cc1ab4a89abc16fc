"""A pass over the members of a tar archive. `tar_listing` makes of it an index for random access.

A member is a header of 512 bytes and its content, padded to a multiple of 512. The header holds

    0 name    124 size    148 checksum    156 type    157 link    257 "ustar"    345 name's prefix

with numbers in octal. What does not fit there comes in a member before it, of type L or K (GNU)
or x (pax). Two blocks of zeros end the archive.

The standard library's `tarfile` is not used: it is many times slower for each member, and takes a
damaged header for the end of the archive.
"""

import array
import posixpath
import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from feedmill.errors import FormatError, remedied_by
from feedmill.kernels.codes import Array, view
from feedmill.storage.bombs import check_held
from feedmill.storage.compression import CutShortError, open_stream, peek
from feedmill.storage.files import File, UnskippableError

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_REGULAR, _HARD_LINK, _SYMBOLIC_LINK, _SPARSE = b"0\x007", ord("1"), ord("2"), ord("S")
_WITHOUT_CONTENT = b"123456"
_GNU_KEYS = {ord("L"): b"path", ord("K"): b"linkpath"}
_EXTENSIONS = b"LKxXg"
_PAX_KEY = re.compile(rb" (?:path=|linkpath=|size=|GNU\.sparse\.)")
_MOST_EXTENSION_BYTES = 16 << 20
_MOST_PADDING_BYTES = 4 << 20
_SMALL_WINDOW_BYTES = 8 << 10  # The headers between two photos of a WebDataset shard.
_WINDOW_BYTES = 1 << 20
# Reading through so many bytes costs as much as a seek.
_LOCAL_SEEK_BYTES, _REMOTE_SEEK_BYTES = 32 << 10, 2 << 20


class TarMember(NamedTuple):
    """A regular file, or else a `link` to another member's name, which is "" if it has none."""

    name: str  # With forward slashes, and without a leading "/" or "./".
    offset: int  # Of the content, in the unpacked archive.
    size: int
    link: str | None = None


class TarReader:
    """One pass over a tar, which may be compressed. Iterate, and `read` the members as they come.

    Names that the archive does not mark as UTF-8 are in `encoding`. Without one, they are what
    unpacking would make of them. `advance` is told of the unpacked bytes that have gone by.
    """

    def __init__(
        self,
        file: File,
        encoding: str | None = None,
        advance: Callable[[int], None] = lambda count: None,
    ) -> None:
        self._file = file
        self._encoding = encoding
        self._advance = advance
        compression = peek(file)[0]
        self._stream = open_stream(file, compression)
        self._can_seek = compression is None and file.is_seekable
        self._seek_bytes = _LOCAL_SEEK_BYTES if file.is_local else _REMOTE_SEEK_BYTES
        self._window, self._window_start, self._window_size = b"", 0, _SMALL_WINDOW_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()

    def __iter__(self) -> Iterator[TarMember]:
        offset = 0
        extended: dict[bytes, bytes] = {}
        while (header := self._exactly(offset, _BLOCK)) != _ZEROS:
            try:
                size, kind = _checked_size(header), header[156]
                if kind in _EXTENSIONS:
                    extended |= self._extension(kind, offset + _BLOCK, size)
                    offset += _BLOCK + -(-size // _BLOCK) * _BLOCK
                    continue
                if extended and (size := int(extended.get(b"size", size))) >> 62:
                    raise ValueError
            except ValueError:
                raise self._error(FormatError, "a member's header is damaged", offset) from None
            offset += _BLOCK
            has_more_holes = kind == _SPARSE and header[482]
            while has_more_holes:
                has_more_holes, offset = self._exactly(offset, _BLOCK)[504], offset + _BLOCK
            if member := self._member(header, extended, offset, size):
                yield member
            if kind not in _WITHOUT_CONTENT:
                offset += -(-size // _BLOCK) * _BLOCK
            extended = {}
        self._check_end(offset)

    def read(self, member: TarMember, most: int | None = None) -> bytes:
        """The content of the member that came last, or its first `most` bytes. Call it once."""
        size = member.size if most is None else min(most, member.size)
        if size > _WINDOW_BYTES:
            check_held(size, self._file)
        return self._exactly(member.offset, size)

    def read_array(self, member: TarMember) -> Array:
        """As `read`, for a large member, which is never in memory twice."""
        check_held(member.size, self._file)
        content = np.empty(member.size, np.uint8)
        for at in range(0, member.size, _WINDOW_BYTES):
            piece = self._exactly(member.offset + at, min(_WINDOW_BYTES, member.size - at))
            view(content)[at : at + len(piece)] = piece
        return content

    def _member(
        self, header: bytes, extended: dict[bytes, bytes], offset: int, size: int
    ) -> TarMember | None:
        kind, stored = header[156], header[:100].partition(b"\0")[0]
        if header[345] and header[257:263] == b"ustar\0":
            stored = header[345:500].partition(b"\0")[0] + b"/" + stored
        if extended:
            stored = extended.get(b"GNU.sparse.name") or extended.get(b"path", stored)
        if stored.endswith(b"/"):  # Old archives mark a folder in no other way.
            return None
        name = _normalised(self._decoded(stored, extended))
        if kind == _SPARSE or (extended and any(b"GNU.sparse." in key for key in extended)):
            return TarMember(name, offset, 0, "")
        if kind in _REGULAR:
            return TarMember(name, offset, size)
        if kind not in (_HARD_LINK, _SYMBOLIC_LINK):
            return None
        stored = extended.get(b"linkpath", header[157:257].partition(b"\0")[0])
        target = self._decoded(stored, extended)
        if kind == _HARD_LINK:
            return TarMember(name, offset, 0, _normalised(target))
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
        return TarMember(name, offset, 0, target)

    def _decoded(self, name: bytes, extended: dict[bytes, bytes]) -> str:
        if self._encoding is None or name.isascii() or extended.get(b"hdrcharset") == b"UTF-8":
            return name.decode(errors="surrogateescape")
        try:
            return name.decode(self._encoding)
        except UnicodeError:
            message = f"the name {name!r} is not {self._encoding}. Pass another encoding=."
            raise remedied_by(UnskippableError(message, self._file.path), "encoding") from None

    def _extension(self, kind: int, offset: int, size: int) -> dict[bytes, bytes]:
        """What a GNU or pax header says of the next member, under pax's keys."""
        if size > _MOST_EXTENSION_BYTES:
            raise ValueError
        content = self._exactly(offset, size)
        if kind in _GNU_KEYS:
            return {_GNU_KEYS[kind]: content.partition(b"\0")[0]}
        if kind == ord("g") or not _PAX_KEY.search(content):  # Most hold only a time.
            return {}
        records, at = {b"hdrcharset": b"UTF-8"}, 0
        while at < size and content[at]:  # Each is "LENGTH KEY=VALUE\n".
            space = content.index(b" ", at)
            at += int(content[at:space])
            if not space < at <= size or content[at - 1] != ord("\n"):
                raise ValueError
            key, _, value = content[space + 1 : at - 1].partition(b"=")
            records[key] = value.partition(b"\0")[0]
        return records

    def _check_end(self, offset: int) -> None:
        """Zeros may also be damage. Reading on checks a compressed stream's trailer too."""
        rest = self._bytes(offset, _MOST_PADDING_BYTES + 1)
        has_headers = any(m.start() % _BLOCK == 257 for m in re.finditer(b"ustar", rest))
        if any(rest[: 2 * _BLOCK]) or has_headers or len(rest) > _MOST_PADDING_BYTES:
            raise FormatError(
                "the archive goes on after the zeros that mark its end. If tars were joined with "
                "cat, open them one by one. If it is damaged, download or copy it again.",
                self._file.path,
                offset=offset,
            )

    def _exactly(self, offset: int, size: int) -> bytes:
        at = offset - self._window_start
        data = self._window[at : at + size]
        if len(data) < size and len(data := self._bytes(offset, size)) < size:
            raise self._error(CutShortError, "it is cut short", offset)
        return data

    def _bytes(self, offset: int, size: int) -> bytes:
        """Move the window to `offset`. Its size follows how close together the reads are."""
        gap = offset - self._window_start - len(self._window)
        self._advance(offset - self._window_start)
        pieces = [self._window[offset - self._window_start :]]
        is_far = self._can_seek and gap > self._seek_bytes
        self._window_size = min(_WINDOW_BYTES, 2 * self._window_size)
        if is_far:
            self._window_size = _SMALL_WINDOW_BYTES
            self._stream.seek(offset)
        while gap > 0 and not is_far and (passed := self._stream.read(min(gap, _WINDOW_BYTES))):
            gap -= len(passed)
        missing = size - len(pieces[0])
        while missing > 0 and (piece := self._stream.read(max(missing, self._window_size))):
            pieces.append(piece)
            missing -= len(piece)
        self._window, self._window_start = b"".join(pieces), offset
        return self._window[:size]

    def _error(self, kind: type[FormatError], reason: str, offset: int) -> FormatError:
        message = f"the archive cannot be read: {reason}. Download or copy it again."
        return kind(message, self._file.path, offset=offset)


def _checked_size(header: bytes) -> int:
    """The size in a header. Raises ValueError unless its checksum fits."""
    checksum = header[148:156]
    expected = int(checksum.strip(b" \0"), 8) - 8 * ord(" ") + sum(checksum)
    # Adler-32 holds the sum of the bytes, and takes a tenth of the time of `sum`.
    fits = zlib.adler32(header, 0) & 0xFFFF == expected % 65521
    if not fits and sum(array.array("b", header)) != expected:  # Old tars sum signed bytes.
        raise ValueError
    if header[124] == 0x80:  # Binary, for 8 GiB and more.
        size = int.from_bytes(header[125:136], "big")
    else:
        size = int(header[124:136].strip(b" \0") or b"0", 8)
    if size >> 62:  # A negative one too.
        raise ValueError
    return size


def _normalised(name: str) -> str:
    is_odd = "./" in name or "//" in name or name.startswith("/")
    return posixpath.normpath(name).lstrip("/") if is_odd else name
