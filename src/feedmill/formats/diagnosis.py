"""Saying what a file really is, when it is not what was expected."""

import re

from feedmill.storage.compression import compression_of, unreadable_compression

_SIGNATURES = [
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the data that it stands for. Run `git lfs pull` in its repository",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--|script)",
        "a web page saved in place of the data, probably a server's error or login page. "
        "Download it again from a direct link",
    ),
    (rb"\x89PNG\r\n", "a PNG image"),
    (rb"\xff\xd8\xff", "a JPEG image"),
    (rb"PK\x03\x04", "a zip archive"),
    (rb"(?s).{257}ustar", "a tar archive"),
    (rb"\x93NUMPY", "a NumPy .npy file"),
    (rb"\x80[\x02-\x05][\]}(c\x95]", "a Python pickle"),
    (rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]", "an IDX file"),
    (rb"PAR1", "a Parquet file"),
    (rb"\x89HDF", "an HDF5 file"),
    (rb"Rar!|7z\xbc\xaf", "a RAR or 7z archive. Unpack it first"),
    (rb"\0{64}", "all zeros at its start, as an interrupted download leaves. Download it again"),
    (rb"[\t\r\n\x20-\x7e]+\Z", "text"),
]


def recognise(head: bytes) -> str | None:
    """Words to follow "the file is", from the start of its unpacked content."""
    if not head:
        return "empty. Download or write it again"
    for signature, words in _SIGNATURES:
        if re.match(signature, head):
            return words
    if compression := unreadable_compression(head):
        return f"compressed with {compression}, which feedmill cannot read. Unpack it first"
    if compression := compression_of(head):
        return f"compressed twice: {compression} data lies inside. Unpack it once"
    return None


def describe(head: bytes) -> str:
    """A sentence on what a file is or, failing that, on how it begins."""
    words = recognise(head)
    return f"It is {words}." if words else f"It begins with the bytes {head[:12].hex(' ')}."
