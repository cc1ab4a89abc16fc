import io
import lzma
import struct

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.storage.bombs import LimitError
from feedmill.storage.compression import (
    CutShortError,
    UnreadableCompressionError,
    compressor,
    open_stream,
    peek,
)
from feedmill.storage.files import MemoryFile

CONTENT = np.random.default_rng(0).integers(0, 50, 300_000, np.uint8).tobytes() + bytes(200_000)


def packed(content):
    packer = compressor("zstd")
    return packer.compress(content[:1000]) + packer.compress(content[1000:]) + packer.flush()


def hadoop_snappy(content, block=1 << 18, chunk=1 << 16):
    out = b""
    for start in range(0, len(content), block):
        part = content[start : start + block]
        out += struct.pack(">I", len(part))
        for at in range(0, len(part), chunk):
            raw = pa.compress(part[at : at + chunk], "snappy", asbytes=True)
            out += struct.pack(">I", len(raw)) + raw
    return out


def unpack(data, compression):
    """What can be read, and the error that follows it."""
    content = b""
    with open_stream(MemoryFile("data.bin", data), compression) as stream:
        try:
            while piece := stream.read(100_003):
                content += piece
        except fm.FormatError as error:
            return content, error
    return content, None


@pytest.mark.parametrize("content", [b"", b"abc", CONTENT])
def test_zstd_goes_both_ways_with_another_library(oracle, content):
    zstandard = oracle("zstandard")
    assert zstandard.get_frame_parameters(packed(content)).has_checksum
    assert zstandard.ZstdDecompressor().stream_reader(io.BytesIO(packed(content))).read() == content
    theirs = zstandard.ZstdCompressor(write_checksum=True).compress(content)
    assert peek(MemoryFile("plain.txt", theirs)) == ("zstd", content[:512])
    assert unpack(theirs, "zstd") == (content, None)


def test_zstd_frames_follow_each_other_and_may_be_skippable():
    skippable = b"\x50\x2a\x4d\x18" + struct.pack("<I", 4) + b"size"
    data = skippable + packed(b"abc") + packed(b"") + skippable + packed(CONTENT)
    assert peek(MemoryFile("a", data), 3) == ("zstd", b"abc")
    assert unpack(data, "zstd") == (b"abc" + CONTENT, None)


@pytest.mark.parametrize(("name", "pack"), [("zstd", packed), ("snappy", hadoop_snappy)])
def test_every_cut_is_noticed(name, pack):
    data = pack(CONTENT[:100])
    for size in range(1, len(data)):
        content, error = unpack(data[:size], name)
        assert isinstance(error, CutShortError)
        assert content == CONTENT[: error.offset]


def test_all_that_precedes_a_cut_in_zstd_is_given():
    content, error = unpack(packed(CONTENT[:140_000])[:-1], "zstd")
    assert (content, type(error)) == (CONTENT[:140_000], CutShortError)


def test_no_changed_byte_of_written_zstd_gives_other_data():
    data = packed(CONTENT[:300])
    for at in range(len(data)):
        content, error = unpack(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :], "zstd")
        assert error or content == CONTENT[:300]
    assert "is damaged" in str(unpack(data + b"<html>", "zstd")[1])


def test_a_failing_disk_is_not_called_damage():
    class Failing(MemoryFile):
        def read_into(self, offset, out):
            raise OSError(5, "Input/output error")

    with pytest.raises(OSError, match="Input/output"):
        open_stream(Failing("a", packed(b"abc")), "zstd").read(1)


def test_a_zstd_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(fm.limits, "TRUSTED_BYTES", 2 << 20)
    assert isinstance(unpack(packed(bytes(8 << 20)) * 10, "zstd")[1], LimitError)


@pytest.mark.parametrize("name", ["a.tfrecord.zst", "a.csv.zst", "a-idx2-ubyte.zst"])
def test_formats_are_written_and_read_with_zstd(tmp_path, name):
    values = np.arange(200, dtype=np.uint8)
    (path,) = fm.write({"label": values}, tmp_path / name)
    assert pa.input_stream(path, "zstd").read()
    for opened in (fm.open(path), fm.open(tmp_path)):
        (column,) = opened[[199, 3]].values()
        assert column.tolist() == [199, 3]


def test_hadoop_snappy_is_told_by_content():
    data = hadoop_snappy(CONTENT) + bytes(4)
    assert peek(MemoryFile("part-00000", data)) == ("snappy", CONTENT[:512])
    assert unpack(data, "snappy") == (CONTENT, None)
    assert "is damaged" in str(unpack(data[:8] + b"\xff" * 5 + data[13:], "snappy")[1])


def test_idx_labels_that_begin_like_snappy_blocks_stay_plain():
    labels = struct.pack(">2I", 0x801, 2000) + b"\x81\x10" + bytes(1998)
    assert peek(MemoryFile("labels", labels)) == (None, labels[:512])


def records(tmp_path):
    (path,) = fm.write({"x": np.arange(3000)}, tmp_path / "plain.tfrecord")
    with open(path, "rb") as file:
        return file.read()


def test_a_folder_of_tfrecords_as_spark_leaves_it(tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "_SUCCESS").touch()
    (out / "part-00000.tfrecord.snappy").write_bytes(hadoop_snappy(records(tmp_path), 9999))
    (out / "part-00001.tfrecord.snappy").write_bytes(bytes(4))
    assert fm.open(out)["x"].tolist() == list(range(3000))


def hadoop_lz4(content):
    raw = pa.compress(content, "lz4_raw", asbytes=True)
    return struct.pack(">2I", len(content), len(raw)) + raw


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("suffix", "pack", "word"),
    [
        ("", lambda content: pa.compress(content, "lz4", asbytes=True), "LZ4"),
        (".lz4", hadoop_lz4, "LZ4"),
        (".br", lambda content: pa.compress(content, "brotli", asbytes=True), "Brotli"),
        (".lzma", lambda content: lzma.compress(content, lzma.FORMAT_ALONE, preset=0), "LZMA"),
        (".snappy", lambda content: b"\xff\x06\0\0sNaPpY" + content, "Snappy"),
        (".zst", lambda content: b"\x28\xb5\x2f\xfd\x00\xa8" + packed(content)[6:], "--long"),
    ],
)
def test_a_compression_that_cannot_be_read_is_named(tmp_path, suffix, pack, word, on_error):
    (out := tmp_path / "out").mkdir()
    (path := out / f"a.tfrecord{suffix}").write_bytes(pack(records(tmp_path)))
    for place in (path, out):
        with pytest.raises(fm.FormatError, match=f"compressed with .*{word}") as caught:
            len(fm.open(place, on_error=on_error))
        assert "damage" not in caught.value.args[0]
    with pytest.raises(UnreadableCompressionError):
        open_stream(file := MemoryFile(path.name, path.read_bytes()), peek(file)[0])
