"""Tutorial steps, each a function of `tf` and a folder, that yield what they would print."""

import copy
import os
import pickle
import random

import numpy as np
from PIL import Image


def ints(tf, *values):
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def floats(tf, *values):
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def strings(tf, *values):
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))


def example(tf, **features):
    return tf.train.Example(features=tf.train.Features(feature=features))


def record(tf, **features):
    return example(tf, **features).SerializeToString()


def fails(step, *arguments, **options):
    """Whether it raises. The two modules' exception classes differ."""
    try:
        step(*arguments, **options)
    except (AttributeError, NameError) as error:
        return type(error).__name__
    except Exception:
        return True
    return False


def write_digits(tf, path, count=7, start=0, options=None):
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for n in range(start, start + count):
            image = (np.arange(6, dtype=np.uint8) * n).tobytes()
            tags = ints(tf, *range(n % 4))
            writer.write(record(tf, image=strings(tf, image), label=ints(tf, n), tags=tags))
    return str(path)


def building_and_printing(tf, folder):
    for feature in (
        ints(tf, 1, -1, 2**63 - 1, np.uint8(7)),
        floats(tf, 0.1, 1, 1e20, 1e-7, 123456789.0, 1e300, -0.0, 1e6, np.float32(np.pi)),
        strings(tf, b"a\n\"'\\\xff\0", b""),
        tf.train.Feature(float_list=tf.train.FloatList(value=np.linspace(0, 1, 4))),
        tf.train.Feature(int64_list={"value": range(3)}),
        ints(tf),
        tf.train.Feature(),
    ):
        message = example(tf, né=feature)
        yield str(message), repr(feature), feature.WhichOneof("kind")
        yield message.SerializeToString(), message.ByteSize()
        yield list(feature.int64_list.value), list(feature.float_list.value)
        yield tf.train.Example.FromString(message.SerializeToString()) == message
        yield message == example(tf, né=ints(tf)), message != example(tf), message == 3
        yield pickle.loads(pickle.dumps(message)) == copy.deepcopy(message) == message
    yield tf.train.Example().SerializeToString(), record(tf), tf.train.Example() == example(tf)
    yield example(tf, a=ints(tf, 1), b=ints(tf)) == example(tf, b=ints(tf), a=ints(tf, 1))


def mutation(tf, folder):
    message = tf.train.Example()
    features = message.features.feature
    yield message.HasField("features"), "a" in features, features.get("a")
    features["a"].int64_list.value.append(3)
    values = features["a"].int64_list.value
    values.extend(np.array([4, 5]))
    values[0] = 9
    values.insert(1, 7)
    del values[-1]
    yield values == [9, 7, 4], values[1:], len(values), np.array(values), str(message)
    yield list(features["a"].float_list.value), features["a"].WhichOneof("kind")
    features["a"].float_list.value[:] = [0.1]
    yield list(features["a"].int64_list.value), message.SerializeToString()
    features["a"].int64_list.value.append(1)
    yield str(message), message.HasField("features"), features["a"].HasField("float_list")
    original = strings(tf, b"x")
    features["b"].CopyFrom(original)
    features["b"].MergeFrom(original)
    built = example(tf, b=original)
    original.bytes_list.value.append(b"later")
    del features["a"]
    yield str(message), str(built), list(features.keys())
    yield message.ParseFromString(record(tf, c=ints(tf, 1))), str(message)
    message.MergeFromString(record(tf, c=ints(tf, 2)))
    yield str(message)
    message.features.feature["c"].ClearField("int64_list")
    yield str(message)


def mistakes(tf, folder):
    train = tf.train
    for value in ([1.5], [2**63], 3, ["1"], np.ones((2, 2), int), [[1]], [None]):
        yield fails(train.Int64List, value=value)
    for value in (b"ab", [1], [np.zeros(2)]):
        yield fails(train.BytesList, value=value)
    yield fails(train.FloatList, value=["1"]), fails(train.Feature, int64_list=train.FloatList())
    yield fails(train.Example, feature={}), fails(train.Features, feature={"a": 1})
    yield fails(train.Example.FromString, b"\x0a\x05"), fails(setattr, ints(tf), "int64_list", 1)
    yield fails(tf.io.TFRecordWriter, str(folder / "a"), "snappy")


def sequences(tf, folder):
    message = tf.train.SequenceExample(
        context=tf.train.Features(feature={"length": ints(tf, 2)}),
        feature_lists=tf.train.FeatureLists(
            feature_list={"xy": tf.train.FeatureList(feature=[floats(tf, 1, 2), floats(tf, 3, 4)])}
        ),
    )
    yield str(message), message.SerializeToString()
    as_example = tf.train.Example.FromString(message.SerializeToString())
    yield as_example.SerializeToString()
    words = message.feature_lists.feature_list["words"]
    words.feature.add().bytes_list.value.extend([b"a", b"b\0"])
    words.feature.add()
    words.feature.append(strings(tf, b"c"))
    payload, step = message.SerializeToString(), tf.io.FixedLenSequenceFeature
    yield tf.train.SequenceExample.FromString(payload) == message
    yield tf.io.parse_single_sequence_example(
        payload,
        context_features={"length": tf.io.FixedLenFeature([], tf.int64)},
        sequence_features={
            "xy": step([2], tf.float32),
            "words": tf.io.VarLenFeature(tf.string),
            "absent": step([3], tf.int64, allow_missing=True),
            "absent too": tf.io.VarLenFeature(tf.int64),
        },
    )
    for key, dtype in (("absent", tf.int64), ("xy", tf.float32), ("words", tf.string)):
        yield fails(tf.io.parse_single_sequence_example, payload, None, {key: step([], dtype)})


def random_specs(tf, folder):
    chance = random.Random(0)
    kinds = [
        (tf.int64, ints, [0, -1, 2**40]),
        (tf.float32, floats, [0.1, -2.5]),
        (tf.string, strings, [b"", b"x\0", b"\xff"]),
    ]
    for _ in range(300):
        dtype, make, pool = chance.choice(kinds)
        shape = chance.choice([[], [1], [2], [2, 2]])
        size = int(np.prod(shape))

        def payload(make=make, pool=pool, size=size):
            count = chance.choice([size] * 6 + [0, 3, 2 * size])
            usual = {"a": make(tf, *chance.choices(pool, k=count))}
            odd = [{}, {"a": tf.train.Feature()}, {"a": ints(tf, 1)}]
            return record(tf, other=ints(tf, 5), **chance.choice([usual] * 9 + odd))

        spec = chance.choice(
            [
                tf.io.FixedLenFeature(shape, dtype),
                tf.io.FixedLenFeature(shape, dtype, chance.choices(pool, k=size)),
                tf.io.VarLenFeature(dtype),
                tf.io.FixedLenSequenceFeature(shape, dtype, True, chance.choice([None, *pool])),
                tf.io.FixedLenSequenceFeature(shape, dtype, chance.random() < 0.8),
            ]
        )
        batch = [payload() for _ in range(chance.randint(1, 3))]
        for parse, given in ((tf.io.parse_single_example, batch[0]), (tf.io.parse_example, batch)):
            yield fails(parse, given, {"a": spec}) or parse(given, {"a": spec})


def defaults_and_sparse(tf, folder):
    fixed, batch = tf.io.FixedLenFeature, [record(tf, a=ints(tf, 1, 2)), record(tf)]
    specs = {
        "b": fixed([], tf.string, "é"),
        "c": fixed((), tf.float32, 0),
        "d": fixed(1, tf.int64, 3),
    }
    yield tf.io.parse_example(batch, specs), tf.io.parse_example(batch[0], specs)
    for spec in (fixed([2], tf.int64, 3), fixed([], tf.int64, 3.5), fixed([], tf.uint8, 1)):
        yield fails(tf.io.parse_example, batch, {"z": spec})
    specs = {"a": tf.io.VarLenFeature(tf.int64), "b": tf.io.VarLenFeature(tf.string)}
    parsed = tf.io.parse_example(batch, specs)
    yield tf.sparse.to_dense(parsed["a"]), tf.sparse.to_dense(parsed["a"], default_value=-1)
    yield tf.sparse.to_dense(parsed["b"]), parsed["a"].values[0], list(parsed["a"].values)
    yield parsed["a"].values * 2, parsed["a"].values[0] + 1, parsed["a"].dtype == tf.int64
    yield tf.io.parse_example(np.empty(0, object), {**specs, "c": fixed([2], tf.int64)})


def raw_and_tensors(tf, folder):
    names = "bool uint8 int8 uint16 int16 int32 int64 float16 float32 float64 complex64"
    for name in names.split():
        dtype, array = getattr(tf, name), np.arange(6).astype(name).reshape(2, 3)
        yield tf.io.decode_raw(array.tobytes(), dtype)
        yield tf.io.decode_raw([row.tobytes() for row in array], out_type=dtype)
        serialized = tf.io.serialize_tensor(array)
        yield serialized, tf.io.parse_tensor(serialized, dtype)
    yield tf.io.decode_raw(b"\0\1\0\2", tf.int16, little_endian=False)
    yield tf.io.decode_raw([b"a", b"abcde"], tf.int16, fixed_length=4)
    yield tf.io.decode_raw(b"", tf.int16), fails(tf.io.decode_raw, b"abc", tf.int16)
    yield fails(tf.io.decode_raw, [b"a", b"ab"], tf.uint8)
    for value in (1, [[1, 2], [3, 4]], [2**40], [1, 1.5], True, "é", [b"a\0", b""], np.float64(2)):
        yield tf.io.serialize_tensor(value)
    yield tf.io.parse_tensor(tf.io.serialize_tensor([b"a\0"]).numpy(), tf.string)[0]
    yield fails(tf.io.parse_tensor, tf.io.serialize_tensor(1), tf.int64)


def pipeline(tf, folder):
    dataset = tf.data.TFRecordDataset(write_digits(tf, folder / "digits.tfrecord"))
    specs = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
        "tags": tf.io.VarLenFeature(tf.int64),
    }
    for raw in dataset.take(2):
        message = tf.train.Example()
        message.ParseFromString(raw.numpy())
        yield message.features.feature["image"].bytes_list.value[0]
    parsed = dataset.map(lambda raw: tf.io.parse_single_example(raw, specs))
    yield list(parsed), list(parsed.batch(3)), list(parsed.batch(4).as_numpy_iterator())
    yield list(dataset.batch(3).map(lambda raws: tf.io.parse_example(raws, specs)))
    pairs = parsed.map(
        lambda row: (tf.io.decode_raw(row["image"], tf.uint8), row["label"]),
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    batches = pairs.repeat(2).batch(4, drop_remainder=True).prefetch(tf.data.AUTOTUNE)
    yield list(batches), list(batches.as_numpy_iterator()), next(iter(pairs))
    mixed = pairs.map(lambda image, label: [image[1:], {"y": [label, label]}, 1, 0.5, "a"])
    yield list(mixed.take(1).as_numpy_iterator()), list(mixed.batch(2).take(1))
    labels = pairs.map(lambda image, label: label)
    yield list(labels.repeat().take(9)), list(labels.take(0).repeat()), list(labels.repeat(0))
    yield list(labels.take(-1).prefetch(1)), list(labels.shuffle(1))
    yield sorted(labels.shuffle(3, seed=1).as_numpy_iterator())
    yield fails(list, parsed.map(lambda row: tf.sparse.to_dense(row["tags"])).batch(3))


def several_files(tf, folder):
    options = tf.io.TFRecordOptions(compression_type="GZIP")
    paths = [
        write_digits(tf, folder / f"{n}.tfrecord", count, 10 * n, options)
        for n, count in enumerate([3, 1, 0, 4, 2])
    ]
    spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
    for width in (None, 2, 3):
        dataset = tf.data.TFRecordDataset(paths, "GZIP", num_parallel_reads=width)
        yield tf.io.parse_example(next(iter(dataset.batch(99))), spec)
    yield fails(list, tf.data.TFRecordDataset(str(folder / "absent")))


def writer_without_with(tf, folder):
    path = folder / "plain.tfrecord.gz"
    for payloads in ([b"earlier"] * 3, [b"", b"abc"]):
        writer = tf.io.TFRecordWriter(str(path))
        for payload in payloads:
            writer.write(payload)
        writer.flush()
        writer.close()
        writer.close()
    yield path.read_bytes(), fails(writer.write, b"late")


def version_one(tf, folder):
    v1, path = tf.compat.v1, str(folder / "old.tfrecord")
    with v1.python_io.TFRecordWriter(path) as writer:
        writer.write(record(tf, raw=strings(tf, b"\1\2"), tags=floats(tf, 0.5)))
    specs = {"raw": v1.FixedLenFeature([], tf.string), "tags": v1.VarLenFeature(tf.float32)}
    for payload in v1.python_io.tf_record_iterator(path=path):
        parsed = v1.parse_single_example(payload, features=specs)
        yield parsed, v1.decode_raw(parsed["raw"], tf.uint8)


def operations(tf, folder):
    for value in (0, 0.1, [[1, 2], [3, 4]], [1, 2.5], "é", [b"a", b""], True, np.arange(3), []):
        yield tf.constant(value), tf.expand_dims(value, 0), tf.reshape(value, [-1])
    yield tf.constant(0.1, tf.float64), tf.constant([1, 2], tf.uint8), tf.constant(7, shape=(2, 2))
    yield tf.constant([1, 2, 3, 4], tf.float32, [2, 2]), tf.constant([], tf.string)
    yield fails(tf.constant, 1.5, tf.int32), fails(tf.constant, "a", tf.int32)
    yield isinstance(tf.constant([1]) + 1, type(tf.constant(0)))
    for value in ([1.7, -1.7, 0], [1, 300, -1], [True, False]):
        yield [tf.cast(value, dtype) for dtype in (tf.int64, tf.float32, tf.bool, tf.float16)]
    yield tf.cast([300, -1], tf.uint8), fails(tf.cast, "1", tf.int32)
    pixels, side = tf.constant(np.arange(12, dtype=np.uint8)), tf.constant(3, tf.int64)
    yield tf.reshape(pixels, tf.stack([side, 2, -1])), tf.reshape(pixels, (side, 4))
    yield fails(tf.reshape, pixels, [5]), tf.expand_dims(pixels, -1), pixels / 255
    scaled = kept = tf.cast(pixels, tf.float32)
    scaled /= 255.0
    scaled -= 0.5
    yield scaled, kept, fails(kept.set_shape, [None]), fails(kept.set_shape, [3, 4])
    yield tf.stack([[1, 2], [3, 4]], axis=1), tf.stack([kept, kept], -1), tf.stack(["a", "b"])
    yield tf.stack([1, 2.5]), fails(tf.stack, [kept, pixels]), fails(tf.stack, [[1], [1, 2]])
    yield tf.one_hot(2, 4), tf.one_hot([[0, -1], [5, 2]], 3), tf.one_hot(pixels[:2], 3, axis=0)
    yield tf.one_hot([1], 2, 5, -5), tf.one_hot([1], 2, dtype=tf.uint8), fails(tf.one_hot, [0.0], 2)
    yield tf.one_hot([1], 3, on_value=0.9, off_value=0.05), tf.one_hot([0], 2, "y", "n")
    yield tf.py_function(lambda a, b: a.numpy() + len(b.numpy()), [side, "abc"], tf.int64)
    yield tf.py_function(lambda: (b"a\0", [0.5]), [], (tf.string, tf.float32))
    yield tf.py_function(lambda x: x * 2, [kept], [tf.float32])


def more_datasets(tf, folder):
    data = tf.data.Dataset
    table = {"x": np.arange(10.0).reshape(5, 2), "y": [1, 2, 3, 4, 5], "s": list("abcde")}
    rows = data.from_tensor_slices(table)
    yield list(rows), list(data.from_tensor_slices(([1, 2], {"a": [[0.5], [1]]})))
    yield fails(data.from_tensor_slices, ([1], [1, 2])), fails(data.from_tensor_slices, 1)
    yield list(rows.skip(3)), list(rows.skip(9)), list(rows.skip(-1)), list(rows.batch(2).unbatch())
    tags = {"tags": tf.io.VarLenFeature(tf.int64)}
    digits = tf.data.TFRecordDataset(write_digits(tf, folder / "d"))
    yield list(digits.batch(4).map(lambda raws: tf.io.parse_example(raws, tags)).unbatch())
    runs = data.from_tensor_slices(([3, 0, 5, 2, 4, 1], [10, 20, 30, 40, 50, 60]))
    for width, block in ((1, 1), (2, 1), (3, 2), (2, 5), (9, 2)):
        yield list(
            runs.interleave(
                lambda count, first: data.from_tensor_slices(
                    first + tf.constant([0, 1, 2, 3, 4])
                ).take(tf.cast(count, tf.int64)),
                width,
                block,
                tf.data.experimental.AUTOTUNE,
            ).as_numpy_iterator()
        )
    passes = []

    def counted(limit, word):
        passes.append(word)
        yield from ((number, {"w": [word] * number}) for number in range(1, limit))

    kinds = (tf.TensorSpec((), tf.float32), {"w": tf.TensorSpec([None], tf.string)})
    for name in ("", str(folder / "cache")):
        made = data.from_generator(counted, args=(3, "w"), output_signature=kinds)

        def halved(number, words):
            number /= 2
            return number, words

        cached = made.cache(name).map(halved)
        yield list(cached), list(cached), list(cached.repeat(2)), list(passes)
    yield list(data.from_generator(lambda: [(1, 2), (3, 4)], (tf.int64, tf.uint8), ([], [])))
    yield fails(list, data.from_generator(lambda: [[1, 2]], tf.int64, [3]))
    options = tf.data.Options()
    options.experimental_deterministic = False
    options.threading.private_threadpool_size = 1
    yield list(rows.with_options(options).take(1))


def files_and_patterns(tf, folder):
    def relative(paths):
        return [os.path.relpath(os.fsdecode(path), folder) for path in paths]

    tf.io.gfile.makedirs(str(folder / "a/b"))
    tf.io.gfile.makedirs(str(folder / "a/b"))
    paths = [write_digits(tf, folder / f"a/b/{n}.tfrec", 3, 10 * n) for n in range(3)]
    pattern = str(folder / "a/*/*.tfrec")
    yield relative(sorted(tf.io.gfile.glob(pattern))), tf.io.gfile.glob(str(folder / "x*"))
    yield relative(tf.io.gfile.glob([paths[2], paths[0]])), fails(tf.io.read_file, pattern)
    yield len(tf.io.read_file(tf.constant(paths[0])).numpy())
    listed = tf.data.Dataset.list_files(pattern, shuffle=False)
    yield relative(listed.as_numpy_iterator()), fails(tf.data.Dataset.list_files, pattern + "x")
    yield relative(sorted(tf.data.Dataset.list_files(pattern).as_numpy_iterator()))
    spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
    for records in (tf.data.TFRecordDataset(listed), listed.interleave(tf.data.TFRecordDataset, 2)):
        yield tf.io.parse_example(next(iter(records.batch(99))), spec)
    copy = str(folder / "copy")
    words = tf.data.Dataset.from_tensor_slices([b"a", b"", b"c\0"])
    tf.data.experimental.TFRecordWriter(copy, "GZIP").write(words)
    yield list(tf.data.TFRecordDataset(copy, "GZIP"))


def jpegs(tf, folder):
    y, x = np.mgrid[:37, :53]
    colour = np.stack([x * 4, y * 6, (x * y) % 251], -1).astype(np.uint8)
    for pixels in (colour, colour[..., :1]):
        for options in ({}, {"quality": 40, "chroma_downsampling": False}, {"progressive": True}):
            blob = tf.io.encode_jpeg(pixels, **options)
            yield [tf.io.decode_jpeg(blob, channels) for channels in (0, 1, 3)]
        yield (
            tf.image.decode_jpeg(blob, dct_method="INTEGER_ACCURATE"),
            tf.io.decode_jpeg(blob, ratio=4),
        )
        yield tf.io.encode_jpeg(pixels), fails(tf.io.decode_jpeg, blob.numpy()[:-200])
    Image.fromarray(colour).save(folder / "a.png")
    yield [tf.io.decode_jpeg(tf.io.read_file(str(folder / "a.png")), n) for n in (0, 3)]
    yield fails(tf.io.decode_jpeg, b"nothing"), fails(tf.io.encode_jpeg, colour[..., 0])
    yield (
        tf.image.resize(colour, [10, 70], "nearest"),
        fails(tf.image.resize, colour[..., 0], [4, 4]),
    )
    yield tf.image.resize(colour[None], (20, 20), tf.image.ResizeMethod.NEAREST_NEIGHBOR, True)


SCRIPTS = [
    operations,
    more_datasets,
    files_and_patterns,
    jpegs,
    building_and_printing,
    mutation,
    mistakes,
    sequences,
    random_specs,
    defaults_and_sparse,
    raw_and_tensors,
    pipeline,
    several_files,
    writer_without_with,
    version_one,
]
