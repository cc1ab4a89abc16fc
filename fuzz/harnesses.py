"""A harness for each parser: `seeds()` gives sound inputs, and `check(data)` raises on a fault."""

import functools
import gzip
import io
import json
import math
import pickle
import random
import struct
import zlib

import numpy as np
from PIL import Image

import feedmill as fm
from feedmill import kernels
from feedmill.codecs import images, png
from feedmill.core.decoding import common_field
from feedmill.core.field import Field
from feedmill.errors import RowError
from feedmill.formats.pickles import load_pickle
from feedmill.formats.tfrecord.decoding import Decoder
from feedmill.formats.tfrecord.framing import Records
from feedmill.formats.tfrecord.tensor import parse_tensor, serialize_tensor
from feedmill.kernels.twins.png import chunks
from fuzz import samples
from fuzz.columnar import Arrow, Parquet
from fuzz.outcomes import agreed, opened, outcome, plain, written
from fuzz.photos import Jpeg, Resample
from fuzz.samples import PIXELS, encoded, framed


def is_chosen(data):
    """Opening a file costs as much as a hundred calls of a kernel, so only some inputs get it."""
    return zlib.crc32(data) % 8 == 0


class Idx:
    def seeds(self):
        for code, dtype in ((8, "u1"), (11, ">i2"), (14, ">f8")):
            head = struct.pack(">HBB3I", 0, code, 3, *PIXELS.shape[:3])
            yield head + PIXELS[..., 0].astype(dtype).tobytes()
        yield gzip.compress(b"\0\0\x08\x01\0\0\0\x02ab")

    def check(self, data):
        kind, batch = opened({"a": data}, "a", format="idx")
        if kind == "data" and data.startswith(b"\0\0"):
            ((_, shape, content),) = batch.values()
            if data[2] == 8 and len(content) == math.prod(shape):  # Bytes, and not widened.
                assert data.startswith(content, 4 + 4 * data[3])


class Framing:
    def seeds(self):
        for content in (framed([b"", b"a", bytes(300)]), framed(samples.examples())):
            yield from (content, gzip.compress(content), zlib.compress(content))

    def check(self, data):
        agreed(self.spans, np.frombuffer(data, np.uint8).copy())
        if not is_chosen(data):
            return
        kind, batch = opened({"a.tfrecord": data}, "a.tfrecord", format="tfrecord")
        if kind == "data" and "record" in batch and data[2:8] == bytes(6):
            assert data.startswith(framed(batch["record"][2]))

    def spans(self, buffer):
        run, (starts, sizes) = kernels.run, np.zeros((2, 64), np.int64)
        first = run.find_header(buffer, 0)
        status, count, end = run.frame_records(buffer, max(first, 0), starts, sizes)
        checked = run.check_records(buffer, starts[:count], sizes[:count])
        return first, status, end, checked, starts.tolist(), sizes.tolist(), run.crc32c(buffer)


def _innermost(value):
    """The type, shape and content of a plain array, or of the values of a plain Ragged."""
    return value if len(value) == 3 else _innermost(value[0])


class Example:
    """Payloads get sound frames, so that the checksums do not hide the parser."""

    SCHEMAS = (
        {"a": Field("int64", (3,)), "b": Field("float32", (2,))},
        {"a": Field("int64", (40,)), "s": Field("int64", (None, None))},
        {"a": Field("int64", (None,)), "b": Field("float32", (None,)), "c": Field(bytes, (None,))},
    )

    def seeds(self):
        return samples.examples()

    def check(self, data):
        kind, row = outcome(fm.decode_example, data)
        for schema in self.SCHEMAS:
            result, batch = agreed(Decoder(schema), Records.of([data]), refusal=RowError)
            # The kernels against the full parser, which shares no code with them.
            for name in batch.keys() & row.keys() if result == kind == "data" else ():
                values, expected = _innermost(batch[name]), _innermost(row[name])
                assert values[0] != expected[0] or values[2] == expected[2]
        if kind == "data" and is_chosen(data):
            opened({"a.tfrecord": framed([data, data])}, "a.tfrecord")


class Tensor:
    def seeds(self):
        yield from map(serialize_tensor, (PIXELS, np.float16(1), np.array([b"a", b""], object)))
        for dtype, field in ((1, 5), (3, 7), (8, 9), (10, 11), (19, 13), (23, 17)):
            key = bytes([field << 3 | 2]) if field < 16 else b"\x8a\x01"
            yield b"\x08%c\x12\x04\x12\x02\x08\x09%s\x08" % (dtype, key) + bytes(range(8))

    def check(self, data):
        kind, array = outcome(parse_tensor, data)
        if kind == "data" and math.prod(array[1]) < 10_000:
            assert plain(parse_tensor(serialize_tensor(parse_tensor(data)))) == array


class Cifar:
    def seeds(self):
        rows = PIXELS[:, :2, :2].reshape(3, -1)
        batch = {"data": rows, "labels": [1, 0, 2]}
        yield from (pickle.dumps(batch, protocol) for protocol in (2, 5))
        sized = {"data": rows.tolist(), "image_sizes": [(1, 4), (2, 2), (4, 1)]}
        yield pickle.dumps({**sized, "fine_labels": [1, 2, 3], "coarse_labels": np.arange(3)})
        yield from (bytes(3073), bytes(3074), gzip.compress(pickle.dumps(batch)))
        yield pickle.dumps({"label_names": ["a", "b", "c"], "num_vis": 12})

    def check(self, data):
        if b"_names" in data:
            batch = next(self.seeds())
            opened({"data_batch_1": batch, "batches.meta": data}, format="cifar")
        else:
            name = "data_batch_1.bin" if len(data) > 3000 else "data_batch_1"
            opened({name: data}, name, format="cifar")


class Pickle:
    def seeds(self):
        arrays = [PIXELS[0], np.asfortranarray(PIXELS[0, 0]), np.array([b"a", 1], object)]
        value = {"a": arrays, b"b": (np.float32(1), None, 2**70, "é", [1, 2, 3])}
        return [pickle.dumps(value, protocol) for protocol in range(6)]

    def check(self, data):
        outcome(lambda: load_pickle(data, "a.pkl") is None)


class Csv:
    def seeds(self):
        yield written(samples.TABLE, "a.csv")["a.csv"]
        yield b"label,pixel0,pixel1,pixel2,pixel3\n1,0,255,3,4\n2,9,8,7,6\n"
        yield b"\xef\xbb\xbfa;b\r\n1,5;true\r\n;NaN\r\n"
        yield b"1\t2.5\n3\t-inf\n"
        yield b'emotion,pixels,Usage\n0,"1 2 3 4",Training\n'
        yield "a,b\n1,é\n".encode("utf-16")

    def check(self, data):
        opened({"a.csv": data}, "a.csv", format="csv")


class Jsonl:
    def seeds(self):
        yield written(samples.MIXED, "a.jsonl")["a.jsonl"]
        yield b'{"a": 1, "o": {"l": [{"s": "\\u00e9"}]}}\r\n\n{"a": 1e3, "o": null, "b": true}'
        yield b'{"a": [[1], []], "n": 18446744073709551615}\n{"a": [null], "n": NaN}\n'

    def check(self, data):
        kind, _ = opened({"a.jsonl": data}, "a.jsonl", format="jsonl")
        for line in data.splitlines() if kind == "data" and data.isascii() else ():
            assert not line.strip(b" \t\x1a") or type(json.loads(line.decode())) is dict
        if is_chosen(data):
            opened({"a.txt": data}, "a.txt", format="text")


class Metadata:
    """Sidecars and TFDS JSON. An input's first byte says which file the rest stands for."""

    ODD_VALUES = (
        *(None, True, -1, 0, 1, 2**31, 2**63, 10**30, 0.5, math.inf, math.nan, [], {}, [None]),
        *("", "-1", "9999999999", "../a", "\0", "\ud800", "raw", "tensor", "png", "bytes", "str"),
        *("bool", "uint8", "float16", "complex64", "object", [2**20, 2**20], [[0]], ["a", "a"]),
    )

    @functools.cached_property
    def cases(self):
        schema = {"label": Field("int64", classes=["a", "b", "c"], default=0)}
        tensor = {"x": Field("float64", encoding="tensor")}
        folders = [
            written(samples.MIXED, "a.tfrecord", schema=schema | tensor),
            written(samples.LABELLED, "", format="idx", schema=schema),
            written(samples.COLOURED, "", format="cifar"),
            written(samples.TABLE, "a.csv"),
            written(samples.MIXED, "a.npz", schema=schema),
            samples.tfds(),
        ]
        return [(files, name) for files in folders for name in files if name.endswith(".json")]

    def seeds(self):
        return [bytes([i]) + files[name] for i, (files, name) in enumerate(self.cases)]

    def check(self, data):
        if data:
            files, name = self.cases[data[0] % len(self.cases)]
            opened({**files, name: data[1:]})

    def mutate(self, data, seed):
        """Change one value, since few changes of a byte leave JSON well-formed."""
        rng, root = random.Random(seed), [json.loads(data[1:])]
        places = list(_places(root))
        (parent, key), (other, other_key) = rng.choices(places, k=2)
        if rng.random() < 0.1 and parent is not root:
            del parent[key]
        else:
            parent[key] = json.loads(json.dumps(rng.choice([*self.ODD_VALUES, other[other_key]])))
        return data[:1] + json.dumps(root[0]).encode()


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])


class Png:
    """Checksums are mended first, so that they do not hide the decoder."""

    def seeds(self):
        noise = np.random.default_rng(0).integers(0, 4, (24, 24, 3), np.uint8).cumsum(1, np.uint8)
        for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
            yield from (encoded(PIXELS[0], mode, compress_level=0), encoded(noise, mode))
        yield from png.encode(PIXELS[:1].astype(np.uint16))

    def check(self, data):
        blob = png.SIGNATURE + b"".join(
            png._chunk(kind, _with_adler(body) if kind == b"IDAT" else body)
            for kind, body, _ in chunks(data, len(png.SIGNATURE))
        )
        header = images.header_of(blob)
        if header is None or header.height * header.width > 1 << 20:
            return
        field = common_field([header])
        kind, pixels = agreed(images.decode, [blob], field.dtype, field.shape, refusal=RowError)
        if kind == "data" and blob[24] == 8 and blob[25] != 3:  # Eight bits, and no palette.
            try:
                expected = Image.open(io.BytesIO(blob)).tobytes()
            except (OSError, SyntaxError, ValueError, struct.error, IndexError):
                return  # Pillow also parses the chunks that hold no pixels.
            assert pixels[2] == expected, "Pillow gives other pixels"


def _with_adler(stream):
    inflater = zlib.decompressobj(-15)
    try:
        lines = inflater.decompress(stream[2:], 1 << 22)
    except zlib.error:
        return stream
    return stream[: len(stream) - len(inflater.unused_data)] + zlib.adler32(lines).to_bytes(4)


class Numpy:
    def seeds(self):
        for array in (PIXELS, np.asfortranarray(PIXELS[0], ">f4"), np.array(["a", "é"])):
            np.save(out := io.BytesIO(), array)
            yield out.getvalue()
        for save in (np.savez, np.savez_compressed):
            save(out := io.BytesIO(), **samples.LABELLED)
            yield out.getvalue()

    def check(self, data):
        name = "a.npz" if data.startswith(b"PK") else "a.npy"
        opened({name: data}, name, format="numpy")


class WebDataset:
    """An input is a tar, whose checksums are mended, or else a field's name and its content."""

    def seeds(self):
        content = written(samples.MIXED, "a.tar")["a.tar"]
        yield from (content, gzip.compress(content))
        yield b'json {"a": [{"b": 1, "c": [0.5]}, {"b": null}], "d": {"e": "f"}}'
        yield from (b"cls 12", "txt é".encode(), b"png " + encoded(PIXELS[0], "P"))
        yield b"json.gz " + gzip.compress(b"[[1], []]")
        for array in Numpy().seeds():
            yield (b"npz " if array.startswith(b"PK") else b"npy ") + array

    def check(self, data):
        field, _, content = data.partition(b" ")
        if field in (b"json", b"json.gz", b"cls", b"txt", b"png", b"npy", b"npz"):
            name = field.decode()
            data = samples.tar({f"0.{name}": content, "1.cls": b"1", f"2.{name}": content})
        blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
        opened({"a.tar": b"".join(map(_with_checksum, blocks))}, "a.tar", format="webdataset")


def _with_checksum(block):
    if block[257:262] != b"ustar":
        return block
    return block[:148] + b"%06o\0 " % sum(block[:148] + b" " * 8 + block[156:]) + block[156:]


_KINDS = (
    Example,
    Png,
    Jpeg,
    Resample,
    Framing,
    Metadata,
    Pickle,
    Csv,
    Jsonl,
    Idx,
    Cifar,
    Tensor,
    Numpy,
    WebDataset,
    Parquet,
    Arrow,
)
HARNESSES = {kind.__name__.lower(): kind() for kind in _KINDS}
