"""Small files that ask for gigabytes, by name. Run as a script, it opens some under a 1 GB cap."""

import bz2
import functools
import gzip
import io
import json
import lzma
import pickle
import struct
import sys
import tarfile
import time
import zipfile
import zlib

import numpy as np
from tfrecord_tools import checksum, example, field, frame, varint

import feedmill as fm
from feedmill.codecs import png
from feedmill.storage.output import TAIL_BYTES

PIECE = 16 << 20
SIZE = 120 * PIECE  # Nearly 2 GB.
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=1),
}


@functools.cache
def packed_piece(suffix, unit):
    return PACKERS[suffix](unit * (PIECE // len(unit)))


def bomb(head, suffix="gz", unit=b"\0", tail=b""):
    """Streams that follow each other unpack as one, so one piece serves many times."""
    pack = PACKERS[suffix]
    return pack(head) + packed_piece(suffix, unit) * (SIZE // PIECE) + pack(tail)


@functools.cache
def deflated_zeros():
    packer = zlib.compressobj(wbits=-15)
    return (packer.compress(bytes(PIECE)) + packer.flush(zlib.Z_FULL_FLUSH)) * (SIZE // PIECE)


def deflated(head):
    packer = zlib.compressobj(wbits=-15)
    return packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH) + deflated_zeros() + b"\3\0"


def zip_of(name, packed, size, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr(name, packed)
        archive.filelist[0].compress_type, archive.filelist[0].file_size = method, size
    return out.getvalue()


def zip_bomb(name, head):
    return zip_of(name, deflated(head), len(head) + SIZE)


def tar_header(name, size, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, kind
    return entry.tobuf()


def tar_bomb(name, head):
    end = bytes(-len(head) % 512 + 1024)
    return bomb(tar_header(name, len(head) + SIZE) + head, tail=end)


def sample_tar(field, content):
    label = tar_header("0.cls", 1) + b"1".ljust(512, b"\0")
    end = bytes(-len(content) % 512 + 1024)
    return label + tar_header(f"0.{field}", len(content)) + content + end


def npy_head(shape, is_fortran=False):
    header = {"descr": "|u1", "fortran_order": is_fortran, "shape": shape}
    np.lib.format.write_array_header_1_0(out := io.BytesIO(), header)
    return out.getvalue()


def record_head(size):
    return struct.pack("<Q", size) + checksum(struct.pack("<Q", size))


def png_of(side, stream):
    return png._head(side, side, 4, 8) + png._chunk(b"IDAT", stream) + png._chunk(b"IEND", b"")


def doubled(value, kind, times=40):
    """Few bytes of a pickle, which stand for 2**times values."""
    return functools.reduce(lambda inner, _: kind((inner, inner)), range(times), value)


def with_sidecar(**column):
    content = frame(example(other=[1]))
    stored = {"name": "a.tfrecord", "records": 1, "size": len(content), "crc32c": 0}
    files = [{**stored, "head_crc32c": 0, "tail": content[-TAIL_BYTES:].hex()}]
    sidecar = {"version": 1, "format": "tfrecord", "columns": {"x": column}, "files": files}
    return {"a.tfrecord": content, "a.tfrecord.feedmill.json": json.dumps(sidecar).encode()}


IDX = struct.pack(">4I", 0x803, SIZE // 1024, 32, 32)
NPY = npy_head((SIZE // 1024, 1024))
PICKLE = b"\x80\x04}(\x8c\x04data\x8e" + struct.pack("<Q", SIZE)
IMAGE = np.zeros((1, 12), np.uint8)
TENSOR = b"\x08\x01" + field(2, field(2, b"\x08" + varint(2**30)))

# A maker gives the file's content, or its head and its size with a hole, or several files.
BOMBS = {
    "idx.gz": lambda: bomb(IDX),
    "idx.bz2": lambda: bomb(IDX, "bz2"),
    "idx.xz": lambda: bomb(IDX, "xz"),
    "idx.zip": lambda: zip_bomb("train-images-idx3-ubyte", IDX),
    "idx.tar.gz": lambda: tar_bomb("train-images-idx3-ubyte", IDX),
    "surplus-idx.gz": lambda: bomb(struct.pack(">2I", 0x801, 1)),
    "claim-idx": lambda: struct.pack(">4I", 0x803, *[2**32 - 1] * 3),
    "rank-idx": lambda: b"\0\0\x08\xff" + b"\0\0\0\1" * 255 + b"\0",
    "a.tfrecord.gz": lambda: bomb(record_head(SIZE)),
    "a.tfrecord.zlib": lambda: b"\x78\x9c" + deflated(record_head(SIZE)),
    "tfrecord.zip": lambda: zip_bomb("a.tfrecord", record_head(SIZE)),
    "many.tfrecord.xz": lambda: bomb(b"", "xz", frame(b"")),
    "long.tfrecord": lambda: (record_head(2**31), 2**31 + 16),
    "keys.tfrecord": lambda: frame(example(**{f"k{i}": [1] for i in range(20_001)})),
    "tensor.tfrecord": lambda: frame(example(x=[TENSOR])),
    "a.npy.gz": lambda: bomb(NPY),
    "fortran.npy.gz": lambda: gzip.compress(npy_head((2**16, 2**16), is_fortran=True)),
    "a.npz": lambda: zip_bomb("x.npy", NPY),
    "bzip2.npz": lambda: zip_of("x.npy", packed_piece("bz2", b"\0"), 1000, zipfile.ZIP_BZIP2),
    "line.csv.gz": lambda: bomb(b"a,b\n", unit=b"1"),
    "rows.csv.gz": lambda: bomb(b"a,b\n", unit=b"1,2\n"),
    "quote.csv.gz": lambda: bomb(b'a,b\n1,"', unit=b"\n"),
    "line.csv": lambda: (b"a,b\n" + b"1,2\n" * 200, SIZE),
    "cells.csv": lambda: b"a," * 20_000_000,
    "line.jsonl.gz": lambda: bomb(b'{"a": "', unit=b"x"),
    "rows.jsonl.xz": lambda: bomb(b"", "xz", b'{"a":1}\n'),
    "deep.jsonl": lambda: b'{"a":' * 100_000 + b"1" + b"}" * 100_000,
    "keys.jsonl": lambda: b"".join(b'{"k%d": 1}\n' % key for key in range(100_000)),
    "data_batch_1.gz": lambda: bomb(PICKLE),
    "data_batch_1.bin.gz": lambda: bomb(bytes(-SIZE % 3073)),
    "cifar.tar.gz": lambda: tar_bomb("data_batch_1", PICKLE),
    "cifar.zip": lambda: zip_bomb("data_batch_1", PICKLE),
    "claim.tar.gz": lambda: gzip.compress(tar_header("data_batch_1", SIZE) + PICKLE * 999),
    "labels_batch": lambda: pickle.dumps({"data": IMAGE, "labels": doubled(1, list)}),
    "rows_batch": lambda: pickle.dumps({"data": [np.zeros(3 << 18, np.uint8)] * 9999}),
    "key_batch": lambda: b"\x80\x02}K\x01" + b"2\x86" * 60 + b"Ns.",
    "deep_batch": lambda: b"\x80\x02}K\x01" + b"\x85" * 500_000 + b"Ns.",
    "name.tar": lambda: tar_header("a", SIZE, tarfile.GNUTYPE_LONGNAME) + bytes(1024),
    "name.tar.gz": lambda: bomb(tar_header("a", SIZE, tarfile.XHDTYPE)),
    "sample.tar.gz": lambda: tar_bomb("0.cls", b"1"),
    "field.tar": lambda: sample_tar("txt.gz", bomb(b"")),
    "npz.tar": lambda: sample_tar("npz", zip_bomb("x.npy", NPY)),
    "npy.tar": lambda: sample_tar("npy.gz", bomb(NPY)),
    "png.tar": lambda: sample_tar("png", png_of(20_000, b"\x78\x9c" + deflated(b""))),
    "pixels.png": lambda: png_of(20_000, b"\x78\x9c" + deflated(b"")),
    "png.zip": lambda: zip_bomb("a.png", png_of(1, b"")),
    "nested.zip": lambda: nested_zip(),
    "default.tfrecord": lambda: with_sidecar(dtype="int64", shape=[2**20] * 2, default="0"),
    "shape.tfrecord": lambda: with_sidecar(dtype="int64", shape=[2**15] * 2),
}


def nested_zip():
    """Each layer by itself stays under the limit."""
    inner = gzip.compress(IDX) + gzip.compress(bytes(PIECE), 1) * (SIZE // PIECE)
    return zip_of("train-images-idx3-ubyte.gz", zlib.compress(inner, wbits=-15), len(inner))


def save(folder, name):
    """Returns the path to open."""
    made = BOMBS[name]()
    files = made if isinstance(made, dict) else {name: made}
    for file_name, content in files.items():
        head, size = content if isinstance(content, tuple) else (content, len(content))
        with open(folder / file_name, "wb") as file:
            file.write(head)
            file.truncate(size)
    return folder / next(iter(files))


def attempt(path, on_error):
    schema = {"x": fm.Field("float32", (None,), encoding="tensor")} if "tensor" in path else None
    try:
        return f"read {len(fm.open(path, schema=schema, on_error=on_error)[:])} columns"
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    for path in sys.argv[2:]:
        start = time.process_time()
        print(json.dumps([attempt(path, sys.argv[1]), time.process_time() - start]), flush=True)
