"""Saying what a file really is, when it is not what was expected."""

import codecs
import enum
import re
from typing import NamedTuple

from feedmill.formats.registry import all_formats
from feedmill.storage.compression import compression_of, unreadable_compression


class Content(enum.Enum):
    EMPTY = enum.auto()
    ZEROS = enum.auto()
    WEB_PAGE = enum.auto()
    POINTER = enum.auto()
    TEXT = enum.auto()
    IMAGE = enum.auto()
    ARCHIVE = enum.auto()
    COMPRESSED = enum.auto()
    PICKLE = enum.auto()
    OUR_DATA = enum.auto()  # In one of feedmill's formats.
    OTHER_DATA = enum.auto()


class Diagnosis(NamedTuple):
    content: Content
    words: str  # To follow "the file is".
    format: str | None = None


_SIGNATURES = [
    (
        rb"version https://git-lfs",
        Content.POINTER,
        "a Git LFS pointer, not the data that it stands for. Run `git lfs pull` in its repository",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--|script)",
        Content.WEB_PAGE,
        "a web page saved in place of the data, probably a server's error or login page. "
        "Download it again from a direct link",
    ),
    (rb"\x89PNG\r\n", Content.IMAGE, "a PNG image"),
    (rb"\xff\xd8\xff", Content.IMAGE, "a JPEG image"),
    (rb"PK\x03\x04", Content.ARCHIVE, "a zip archive"),
    (rb"(?s).{257}ustar", Content.ARCHIVE, "a tar archive"),
    (rb"Rar!|7z\xbc\xaf", Content.ARCHIVE, "a RAR or 7z archive. Unpack it first"),
    (rb"\x80[\x02-\x05][\]}(c\x95]", Content.PICKLE, "a Python pickle"),
    (rb"\x89HDF", Content.OTHER_DATA, "an HDF5 file"),
    (rb"MATLAB \d", Content.OTHER_DATA, "a MATLAB file"),
    (rb"SQLite format 3\0", Content.OTHER_DATA, "an SQLite database"),
    (rb"Obj\x01", Content.OTHER_DATA, "an Avro file"),
    (rb"(?s).{16}\xde\xc0\xef\xbe", Content.OTHER_DATA, "an LMDB database"),
    (
        rb"\0{64}",
        Content.ZEROS,
        "all zeros at its start, as an interrupted download leaves. Download it again",
    ),
    (rb"[\t\r\n\x20-\x7e]+\Z", Content.TEXT, "text"),
]


def diagnose(head: bytes) -> Diagnosis | None:
    """What a file is, by the start of its unpacked content."""
    if not head:
        return Diagnosis(Content.EMPTY, "empty. Download or write it again")
    for format in all_formats():
        if format.signature and re.match(format.signature, head):
            return Diagnosis(Content.OUR_DATA, format.description, format.name)
    for signature, content, words in _SIGNATURES:
        if re.match(signature, head):
            return Diagnosis(content, words)
    if compression := unreadable_compression(head):
        words = f"compressed with {compression}, which feedmill cannot read. Unpack it first"
        return Diagnosis(Content.COMPRESSED, words)
    if compression := compression_of(head):
        words = f"compressed twice: {compression} data lies inside. Unpack it once"
        return Diagnosis(Content.COMPRESSED, words)
    return None


def content_kind(head: bytes) -> Content | None:
    found = diagnose(head)
    return found.content if found else None


def other_than_text(head: bytes) -> Diagnosis | None:
    """What a file is that should be text, if it is plainly something else."""
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
    found = None if is_wide else diagnose(head)
    return None if found and found.content is Content.TEXT else found


def describe(head: bytes) -> str:
    """A sentence on what a file is or, failing that, on how it begins."""
    found = diagnose(head)
    return f"It is {found.words}." if found else f"It begins with the bytes {head[:12].hex(' ')}."
