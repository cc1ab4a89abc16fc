"""read_idx and write_idx."""

import bz2
import gzip
import lzma
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

import feedmill as fm

CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
PACKERS = {"plain": bytes, "gzip": gzip.compress, "xz": lzma.compress, "bzip2": bz2.compress}


def header(*shape, code=8, order=">"):
    return bytes([0, 0, code, len(shape)]) + struct.pack(f"{order}{len(shape)}I", *shape)


def random_array(dtype, shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape)


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0), (4, 3), (2, 3, 4), (2, 1, 3, 1, 2)])
def test_every_type_and_rank_has_the_specified_bytes(tmp_path, dtype, shape):
    array = random_array(dtype, shape)
    fm.write_idx(tmp_path / "a", array)
    expected = header(*shape, code=CODES[dtype]) + array.byteswap().tobytes()
    assert (tmp_path / "a").read_bytes() == expected
    back = fm.read_idx(tmp_path / "a")
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, shape, array.tobytes())
    assert back.flags.writeable
    assert back.flags.c_contiguous


@pytest.mark.parametrize("dtype", CODES)
def test_idx2numpy_agrees_both_ways(tmp_path, oracle, dtype):
    idx2numpy = oracle("idx2numpy")
    array = np.arange(-60, 60).reshape(4, 5, 6).astype(dtype)
    fm.write_idx(tmp_path / "ours", array)
    idx2numpy.convert_to_file(str(tmp_path / "theirs"), array)
    assert np.array_equal(idx2numpy.convert_from_file(str(tmp_path / "ours")), array)
    assert np.array_equal(fm.read_idx(tmp_path / "theirs"), array)


@pytest.mark.parametrize("shape", [(70_000, 2), (3, 300, 300), (30, 1000, 1000)])
def test_large_sides_and_high_compression(tmp_path, shape):
    array = np.zeros(shape, np.uint8)
    array[..., -1] = 7
    fm.write_idx(tmp_path / "a.gz", array)
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == header(*shape) + array.tobytes()
    assert np.array_equal(fm.read_idx(tmp_path / "a.gz"), array)


@pytest.mark.parametrize("name", ["a-idx1-ubyte", "a-idx1-ubyte.gz"])
@pytest.mark.parametrize("packer", PACKERS)
def test_content_tells_the_compression(tmp_path, packer, name):
    (tmp_path / name).write_bytes(PACKERS[packer](header(3) + b"\1\2\3"))
    assert fm.read_idx(tmp_path / name).tolist() == [1, 2, 3]
    assert fm.open(tmp_path / name)["label"].tolist() == [1, 2, 3]


def test_a_file_alone_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x/a-idx1-ubyte", header(2) + b"\5\6")
    assert fm.read_idx(tmp_path / "a.zip").tolist() == [5, 6]


def test_any_memory_layout_is_written_in_c_order(tmp_path):
    array = np.arange(24, dtype=">i2").reshape(2, 3, 4).T[::-1]
    fm.write_idx(tmp_path / "a", array)
    assert fm.read_idx(tmp_path / "a").tolist() == array.tolist()


@pytest.mark.parametrize(
    ("array", "stored"),
    [
        ([0, 255], "uint8"),
        ([0, 256], "int16"),
        ([-1, 3], "int16"),
        ([-(2**31), 2**31 - 1], "int32"),
        (np.array([65535], np.uint16), "int32"),
        (np.array([True, False]), "uint8"),
        (np.array([0.1], np.float16), "float32"),
    ],
)
def test_other_types_keep_their_values(tmp_path, array, stored):
    fm.write_idx(tmp_path / "a", array)
    back = fm.read_idx(tmp_path / "a")
    assert back.dtype == stored
    assert np.array_equal(back, array)


@pytest.mark.parametrize(
    ("array", "message"),
    [([1, 2**31], "2147483648 does not fit"), (["a"], "text"), ([1j], "complex128")],
)
def test_what_would_change_is_refused(tmp_path, array, message):
    with pytest.raises(fm.SchemaError, match=message):
        fm.write_idx(tmp_path / "a", array)
    assert not list(tmp_path.iterdir())


def test_an_existing_file_needs_overwrite(tmp_path):
    fm.write_idx(tmp_path / "a", [1])
    with pytest.raises(FileExistsError):
        fm.write_idx(tmp_path / "a", [2])
    assert fm.read_idx(tmp_path / "a").tolist() == [1]
    fm.write_idx(tmp_path / "a", [2], overwrite=True)
    assert fm.read_idx(tmp_path / "a").tolist() == [2]


BROKEN = {
    "cut short.* 60 bytes.* 45 .*7 whole items": header(10, 2, 3) + bytes(45),
    "5 bytes are left over.* 60 bytes.* 65 ": header(10, 2, 3) + bytes(65),
    "little-endian.* 50855936 .* 2051 ": struct.pack("<4I", 2051, 1, 2, 2) + bytes(4),
    r"little-endian.*\(167772160,\).*\(10,\)": header(10, order="<") + bytes(10),
    "header needs 16 bytes, but there are 9": header(1, 2, 3)[:9],
    "value type is 0a": header(1, code=10) + b"\0",
    "40 dimensions": header(*[1] * 40) + b"\0",
    "impossible": header(0, *[2**32 - 1] * 3),
    "web page": b"<!DOCTYPE html><title>403</title>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "all zeros": bytes(100),
    "empty": b"",
}


@pytest.mark.parametrize("packer", ["plain", "gzip"])
@pytest.mark.parametrize("message", BROKEN)
@pytest.mark.parametrize("read", [fm.read_idx, fm.open])
def test_each_fault_has_its_own_message(tmp_path, read, message, packer):
    path = tmp_path / "train-images-idx3-ubyte"
    path.write_bytes(PACKERS[packer](BROKEN[message]))
    with pytest.raises(fm.FormatError, match=message) as caught:
        read(path)
    assert caught.value.path == str(path)


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("shape", [(2**20, 2**10), (2**32 - 1,) * 3])
def test_a_lying_header_takes_no_memory(tmp_path, packer, shape):
    (tmp_path / "a").write_bytes(PACKERS[packer](header(*shape) + bytes(1000)))
    tracemalloc.start()
    try:
        with pytest.raises(fm.FormatError, match="cut short"):
            fm.read_idx(tmp_path / "a")
        with pytest.raises(fm.FormatError, match="cut short"):
            fm.open(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("packer", PACKERS)
def test_a_cut_anywhere_is_an_error(tmp_path, packer):
    whole = PACKERS[packer](header(4, 3) + bytes(range(12)))
    for size in range(len(whole)):
        (tmp_path / str(size)).write_bytes(whole[:size])
        with pytest.raises(fm.FormatError):
            fm.read_idx(tmp_path / str(size))


def test_a_wrong_gzip_checksum_is_an_error(tmp_path):
    packed = bytearray(gzip.compress(header(3) + b"abc"))
    packed[-6] ^= 1
    (tmp_path / "a").write_bytes(packed)
    with pytest.raises(fm.FormatError, match="damaged"):
        fm.read_idx(tmp_path / "a")
