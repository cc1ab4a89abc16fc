"""The names of a zip's members. Unless it is flagged as UTF-8, a name may be in any encoding."""

import collections
import posixpath
import struct
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from feedmill.errors import remedied_by
from feedmill.storage.files import UnskippableError
from feedmill.storage.names import is_hidden

if TYPE_CHECKING:
    import zipfile

_IS_UTF8 = 0x800
_UNICODE_PATH = 0x7075  # The extra field in which WinRAR and Info-ZIP repeat a name as UTF-8.


def names_of(entries: "Sequence[zipfile.ZipInfo]", encoding: str | None, path: str) -> list[str]:
    """Each entry's name, with forward slashes. Many tools write UTF-8 without the flag."""
    names, undecodable = [], []
    for entry in entries:
        name = entry.orig_filename
        if not (name.isascii() or entry.flag_bits & _IS_UTF8):
            stored = name.encode("cp437")  # Undoes zipfile's decoding.
            try:
                name = _unicode_path(entry.extra, stored) or stored.decode(encoding or "utf-8")
            except UnicodeError:
                name = "".join(chr(b) if b < 128 else f"%{b:02X}" for b in stored)
                undecodable.append(name.replace("\\", "/"))
        names.append(name.replace("\\", "/"))
    if example := _first_that_matters(undecodable, names):
        message = (
            f"the names in this zip, such as {example!r}, are not {encoding or 'UTF-8'}. Pass "
            "the encoding of the system that made it, such as encoding='gbk' for Chinese "
            "Windows, 'cp932' for Japanese, 'cp949' for Korean or 'cp437' for English."
        )
        raise remedied_by(UnskippableError(message, path), "encoding")
    return names


def _unicode_path(extra: bytes, stored: bytes) -> str | None:
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        # The checksum shows whether another tool has renamed the member since.
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(stored)):
            return field[5:].decode()
    return None


def _first_that_matters(undecodable: list[str], names: list[str]) -> str | None:
    """The only file of its kind, such as a note to the reader, is no class and has no order."""
    if not undecodable:
        return None
    files = [n for n in names if not n.endswith("/") and not any(map(is_hidden, n.split("/")))]
    kinds = collections.Counter(posixpath.splitext(name)[1].lower() for name in files)
    among_others = {name for name in files if kinds[posixpath.splitext(name)[1].lower()] > 1}
    is_alone = len(files) == 1
    in_odd_folder = {name for name in files if "%" in posixpath.dirname(name) and not is_alone}
    return next(
        (name for name in undecodable if name in among_others or name in in_odd_folder), None
    )
