"""Seeded comparisons with protobuf and TensorFlow, in both directions."""

import random
import struct

import numpy as np
import pytest
from tfrecord_tools import entry, example, field, save, varint

import feedmill as fm
from feedmill.formats.tfrecord import cells
from feedmill.formats.tfrecord.framing import Records
from feedmill.formats.tfrecord.message import parse_message
from feedmill.formats.tfrecord.tensor import parse_tensor, serialize_tensor
from feedmill.kernels.codes import BYTES, KIND

KINDS = {None: 0, "bytes_list": 1, "float_list": 2, "int64_list": 3}


@pytest.fixture(scope="module")
def tf(oracle):
    return oracle("tensorflow")


def odd_message(rng):
    """A legal SequenceExample, in forms that no library writes."""

    def some(make, most=2):
        unknown = [b"\x78\x05", b"\x7a\x01x", b"\x7b\x08\x01\x7c", b"\x7d1234", b"\x0912345678"]
        parts = [make() for _ in range(rng.randint(0, most))]
        return b"".join(parts + rng.sample(unknown, rng.random() < 0.05))

    def values(kind):
        if kind == 1:
            return field(1, rng.randbytes(rng.randint(0, 3)))
        number = rng.choice([0, -1, 2**63 - 1, -(2**63), rng.getrandbits(rng.randint(1, 62))])
        one = struct.pack("<f", rng.randint(-9, 9)) if kind == 2 else varint(number)
        return rng.choice([field(1, one * rng.randint(0, 3)), b"\0\0\x0d\x08"[kind:][:1] + one])

    def feature():
        return some(lambda: field(kind := rng.randint(1, 3), some(lambda: values(kind))))

    def pair(value):
        parts = [field(1, rng.choice(["a", "b", "é"]).encode()), field(2, value())]
        if rng.random() < 0.2:
            parts = rng.choices([*parts, field(2, value()), b"\x18\x01"], k=rng.randint(0, 3))
        return field(1, b"".join(parts))

    def steps():
        return some(lambda: field(1, feature()))

    return some(
        lambda: rng.choice(
            [field(1, some(lambda: pair(feature), 3)), field(2, some(lambda: pair(steps)))]
        )
    )


def plain(kind, values):
    return kind, [repr(value) for value in (values if kind < 2 else np.asarray(values).tolist())]


def by_protobuf(tf, payload):
    def one(feature):
        kind = feature.WhichOneof("kind")
        return plain(KINDS[kind], list(getattr(feature, kind).value) if kind else [])

    message = tf.train.SequenceExample.FromString(payload)
    lists = message.feature_lists.feature_list
    features = {key: one(feature) for key, feature in message.context.feature.items()}
    return features, {key: list(map(one, steps.feature)) for key, steps in lists.items()}


def by_parser(payload):
    features, lists = parse_message(payload)
    steps = {key: [plain(*step) for step in value] for key, value in lists.items()}
    return {key: plain(*feature) for key, feature in features.items()}, steps


def by_kernel(payload):
    records, found = cells.locate(Records.of([payload]), [], finds_others=True)

    def one(cell):
        values = cells.values_of(records.buffer, cell[None], kind := int(cell[KIND]))
        return plain(kind, cells.bytes_of(records.buffer, values) if kind == BYTES else values)

    features = {key: one(cell[0]) for (key, is_list), cell in found.items() if not is_list}
    lists = {
        key: cells.steps_of(records.buffer, c) for (key, is_list), c in found.items() if is_list
    }
    return features, {key: list(map(one, steps)) for key, steps in lists.items()}


def test_odd_and_mutated_messages_are_read_as_protobuf_reads_them(tf, oracle):
    rng, refused = random.Random(0), 0
    for round in range(6000):
        payload = bytearray(odd_message(rng))
        if round % 2 and payload:
            payload[rng.randrange(len(payload))] ^= 1 << rng.randrange(8)
        payload = bytes(payload)
        try:
            expected = by_protobuf(tf, payload)
        except oracle("google.protobuf.message").DecodeError:
            refused += 1
            for read in (by_parser, by_kernel):
                with pytest.raises(fm.FeedmillError):
                    read(payload)
            continue
        assert by_parser(payload) == expected, payload.hex()
        if any(expected):
            assert by_kernel(payload) == expected, payload.hex()
    assert 500 < refused < 3000


@pytest.mark.parametrize(
    ("feature", "values"),
    [
        (field(3, field(1, b"\x01\x02") + b"\x08\x03"), [1, 2, 3]),
        (field(3, b"\x08\x01" + field(1, b"\x02")), [1, 2]),
        (field(3, b"\x08\x01") + field(3, b"\x08\x02"), [1, 2]),
        (field(1, field(1, b"x")) + field(3, b"\x08\x07"), [7]),
        (b"\x78\x01" + field(3, b"\x78\x01\x08\x07"), [7]),
    ],
)
def test_where_tensorflow_differs_protobuf_is_followed(tmp_path, feature, values):
    odd = field(1, entry("a", feature))
    path = save(tmp_path / "a.tfrecord", example(a=values), odd, example(a=values))
    assert fm.open(path)["a"].reshape(3, -1).tolist() == [values] * 3
    assert fm.decode_example(odd)["a"].tolist() == values


def test_known_bytes():
    assert (
        fm.encode_example({"a": [1, -1]}).hex()
        == "0a160a140a0161120f1a0d0a0b01ffffffffffffffffff01"
    )
    assert fm.encode_example({"a": b"x"}).hex() == "0a0c0a0a0a016112050a030a0178"
    assert fm.encode_example({"a": np.array([], int)}).hex() == "0a090a070a016112021a00"
    assert fm.decode_example(bytes.fromhex("0a070a050a01611200")) == fm.decode_example(b"") == {}
    assert fm.decode_example(fm.encode_example({"a": 0.1}))["a"][0] == np.float32(0.1)


@pytest.mark.parametrize("value", [2**63, 1e300, 1j, [1, "a"], object()])
def test_encode_example_refuses_what_would_change(value):
    with pytest.raises(fm.SchemaError, match="'a'"):
        fm.encode_example({"a": value})


def test_decode_example_with_a_schema():
    image = np.arange(6, dtype=np.uint8).reshape(2, 3)
    schema = {
        "x": fm.Field("uint8", (2, 3), encoding="raw"),
        "s": fm.Field(str),
        "d": fm.Field(int, default=4),
    }
    row = fm.decode_example(fm.encode_example({"x": image, "s": "猫", "other": 1}), schema)
    assert (row["x"].tolist(), row["s"], row["d"], list(row)) == (
        image.tolist(),
        "猫",
        4,
        list(schema),
    )


def random_rows(seed, count=60):
    rng = np.random.default_rng(seed)
    return [
        {
            "id": int(rng.integers(-(2**63), 2**63)),
            "floats": rng.normal(size=rng.integers(1, 40)).astype(np.float32).tolist(),
            "ints": (
                rng.integers(-(2**62), 2**62, rng.integers(0, 90)) >> rng.integers(63)
            ).tolist(),
            "text": [rng.bytes(rng.integers(300)) + b"\0" for _ in range(rng.integers(3))],
        }
        for _ in range(count)
    ]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow_reads_ours(tf, tmp_path, compression):
    rows = random_rows(1)
    schema = {"floats": fm.Field("float32", (None,))}
    paths = fm.write(
        rows, tmp_path / "a.tfrecord", schema=schema, compression=compression, shards=3
    )
    spec = {"floats": tf.float32, "ints": tf.int64, "text": tf.string}
    spec = {key: tf.io.RaggedFeature(dtype) for key, dtype in spec.items()}
    spec["id"] = tf.io.FixedLenFeature((), tf.int64)
    records = tf.data.TFRecordDataset(paths, compression)
    parsed = [tf.io.parse_single_example(record, spec) for record in records]
    assert [
        {key: np.asarray(v.numpy()).tolist() for key, v in row.items()} for row in parsed
    ] == rows


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_we_read_tensorflows(tf, tmp_path, compression):
    rows = random_rows(2)
    with tf.io.TFRecordWriter(str(tmp_path / "data"), compression) as writer:
        for row in rows:
            message = tf.train.Example()
            features = message.features.feature
            features["id"].int64_list.value.append(row["id"])
            features["floats"].float_list.value.extend(row["floats"])
            features["ints"].int64_list.value.extend(row["ints"])
            features["text"].bytes_list.value.extend(row["text"])
            writer.write(message.SerializeToString())
    ds = fm.open(tmp_path / "data")
    assert [{key: value.tolist() for key, value in row.items()} for row in ds] == rows
    assert ds[[41, 7]]["ints"].tolist() == [rows[41]["ints"], rows[7]["ints"]]


def test_tensorflow_reads_our_images_and_sequences(tf, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (2, 4, 5), np.uint8)
    steps = fm.Ragged.from_rows([[[1, 2], [], [3]], []])
    (path,) = fm.write({"image": images, "steps": steps}, tmp_path / "a.tfrecord")
    for record, image, own in zip(
        tf.data.TFRecordDataset(path), images, steps.tolist(), strict=True
    ):
        context, lists = tf.io.parse_single_sequence_example(
            record,
            {"image": tf.io.FixedLenFeature((), tf.string)},
            {"steps": tf.io.RaggedFeature(tf.int64)},
        )
        assert (
            tf.io.decode_raw(context["image"], tf.uint8).numpy().tolist() == image.ravel().tolist()
        )
        assert lists["steps"].to_list() == own


@pytest.mark.parametrize("dtype", "?bBhHiIqQefdFDS")
def test_tensors_equal_tensorflows(tf, dtype):
    for shape in [(), (0,), (3,), (2, 0, 2), (2, 3)]:
        array = np.asarray(np.random.default_rng(0).integers(-99, 99, shape)).astype(dtype)
        theirs = tf.io.serialize_tensor(array).numpy()
        assert serialize_tensor(array) == theirs
        for blob in (theirs, tf.make_tensor_proto(array).SerializeToString()):
            assert (parse_tensor(blob).shape, parse_tensor(blob).tolist()) == (
                shape,
                array.tolist(),
            )
