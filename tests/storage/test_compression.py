import bz2
import gzip
import lzma
import sys
import tracemalloc
import zlib

import numpy as np
import pytest

from feedmill import FormatError
from feedmill.formats.diagnosis import describe
from feedmill.storage.compression import chosen_compression, compressor, open_stream, peek
from feedmill.storage.files import MemoryFile

LIBRARIES = {"gzip": gzip, "zlib": zlib, "xz": lzma, "bzip2": bz2}
CONTENT = np.random.default_rng(0).integers(0, 50, 120_000, np.uint8).tobytes() + bytes(600_000)
PACKED = {name: library.compress(CONTENT) for name, library in LIBRARIES.items()}


@pytest.fixture(params=[*LIBRARIES, "gzip without isal"])
def compression(request, monkeypatch):
    if request.param.endswith("without isal"):
        monkeypatch.setitem(sys.modules, "isal", None)
    return request.param.split()[0]


def unpack(data, compression, step=100_003):
    """What can be read, and the error that follows it."""
    pieces = []
    with open_stream(MemoryFile("data.bin", data), compression) as stream:
        try:
            while piece := stream.read(step):
                pieces.append(piece)
        except FormatError as error:
            return b"".join(pieces), error
    assert all(len(piece) == step for piece in pieces[:-1])
    return b"".join(pieces), None


def test_the_content_tells_the_compression(compression):
    assert peek(MemoryFile("plain.txt", PACKED[compression])) == (compression, CONTENT[:512])
    assert unpack(PACKED[compression], compression) == (CONTENT, None)
    assert peek(MemoryFile("empty", LIBRARIES[compression].compress(b""))) == (compression, b"")


@pytest.mark.parametrize("content", [b"", b"x", b"x^2,y\n1,2\n", b"BZh,a\n1,2\n", b"80,1\n", b"HK"])
def test_text_is_not_taken_for_compressed_data(content):
    assert peek(MemoryFile("a.gz", content)) == (None, content)


def test_members_and_padding(compression):
    small, empty = (LIBRARIES[compression].compress(content) for content in (b"abc", b""))
    data = small + empty + PACKED[compression] + small + bytes(70_000) + small + bytes(4)
    assert unpack(data, compression) == (b"abc" + CONTENT + b"abcabc", None)


def test_a_member_may_end_anywhere_in_a_read(compression):
    first, second = (LIBRARIES[compression].compress(text) for text in (b"first", b"second"))
    for spill in range(-3, len(first) + 3):
        data = first + bytes(65_536 - 2 * len(first) + spill) + first + second
        assert unpack(data, compression) == (b"firstfirstsecond", None)


def test_every_cut_is_noticed(compression):
    data = LIBRARIES[compression].compress(CONTENT[:100])
    for size in range(1, len(data)):
        content, error = unpack(data[:size], compression)
        assert CONTENT.startswith(content)
        assert "cut short" in str(error)
        assert (error.path, error.offset) == ("data.bin", len(content))


@pytest.mark.parametrize("tail", [b"x", b"<html>not found</html>"])
def test_bytes_left_over_are_noticed(compression, tail):
    content, error = unpack(LIBRARIES[compression].compress(b"abc") + tail, compression)
    assert content == b"abc"
    assert isinstance(error, FormatError)


@pytest.mark.parametrize(("compression", "at"), [("gzip", -8), ("gzip", -1), ("zlib", -1)])
def test_a_wrong_trailer_is_raised_after_the_content(compression, at):
    data = bytearray(PACKED[compression])
    data[at] ^= 1
    content, error = unpack(data, compression)
    assert content == CONTENT
    assert f"the {compression} stream is damaged" in str(error)


def test_a_small_file_that_unpacks_to_much_takes_little_memory():
    file = MemoryFile("zeros.gz", gzip.compress(bytes(1 << 24), 1) * 4)
    tracemalloc.start()
    try:
        with open_stream(file, "gzip") as stream:
            assert sum(map(len, iter(lambda: stream.read(1 << 16), b""))) == 1 << 26
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", LIBRARIES)
def test_other_libraries_unpack_what_is_packed(name):
    packer = compressor(name)
    assert LIBRARIES[name].decompress(packer.compress(b"abc") + packer.flush()) == b"abc"


def test_choosing_a_compression():
    assert chosen_compression(None, "a.tfrecord.GZ") == chosen_compression("GZIP") == "gzip"
    assert chosen_compression("none", "a.gz") is chosen_compression(None, "a") is None
    with pytest.raises(ValueError, match="gzip, zlib, xz, bzip2, zstd or none"):
        chosen_compression("lz4")
    assert chosen_compression(None, "a.csv.zst") == chosen_compression(None, "a.zstd") == "zstd"
    for name in ("a.csv.lz4", "a.tfrecord.snappy"):
        with pytest.raises(ValueError, match="does not write"):
            chosen_compression(None, name)


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (gzip.compress(b"a", mtime=0), "compressed twice"),
        (bytes(512), "all zeros"),
        (b"\x01\xfe", "bytes 01 fe"),
    ],
)
def test_saying_what_a_file_is(head, words):
    assert words in describe(head)
