"""Releases share a cache, so a listing's bytes may change only together with its version."""

import io
import struct
import tarfile

from feedmill.storage import tar_listing
from feedmill.storage.files import MemoryFile


def test_version_1(cache, monkeypatch):
    with tarfile.open(
        fileobj=(out := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT
    ) as archive:
        for name, content in (("./a", b"abc"), ("é", b"")):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    monkeypatch.setattr(tar_listing, "_UNCACHED_BYTES", 0)
    tar_listing.list_tar(MemoryFile("a.tar", out.getvalue()))
    (stored,) = (path for path in cache.rglob("tar-listing.*") if path.suffix != ".lock")
    facts = b'{"members": 2, "left_out": 0, "example": null, "damage": null}\n'
    expected = facts + struct.pack("<4q", 512, 1536, 3, 0) + "a\0é\0".encode()
    assert (tar_listing._VERSION, stored.read_bytes()[:-4]) == (1, expected)
