"""`feedmill.compat.tensorflow`: the same scripts as TensorFlow, and where it differs on purpose."""

import io
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from compat.tensorflow_scripts import SCRIPTS, floats, ints, record, strings, write_digits

import feedmill as fm
import feedmill.compat.tensorflow as tf
from feedmill.errors import FeedmillWarning


def described(value):
    """A value as plain data that also says which types it had."""
    if hasattr(value, "dense_shape"):
        return "sparse", described([value.indices, value.values, value.dense_shape])
    if hasattr(value, "numpy"):
        return "tensor", tuple(value.shape), described(value.numpy())
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tolist()
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    return type(value), value


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.__name__)
def test_script_gives_what_it_gives_under_tensorflow(oracle, tmp_path_factory, script):
    ours, theirs = (
        [described(value) for value in script(module, tmp_path_factory.mktemp("script"))]
        for module in (tf, oracle("tensorflow"))
    )
    assert theirs
    for step, (our_value, their_value) in enumerate(zip(ours, theirs, strict=True)):
        assert our_value == their_value, f"step {step}"


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_each_reads_what_the_other_wrote(oracle, tmp_path, compression):
    modules = (tf, oracle("tensorflow"))
    for writing, reading in (modules, modules[::-1]):
        path, payloads = str(tmp_path / writing.__name__), [b"", b"\0", b"abc" * 50_000]
        with writing.io.TFRecordWriter(path, compression) as writer:
            for payload in payloads:
                writer.write(payload)
        assert list(reading.data.TFRecordDataset(path, compression).as_numpy_iterator()) == payloads


@pytest.mark.parametrize(
    ("name", "kind"),
    [("audioset/00.tfrecord", "SequenceExample"), ("datumaro-detection/train.tfrecord", "Example")],
)
def test_real_records_survive_a_round_trip(oracle, real_data, name, kind):
    theirs, ours = getattr(oracle("tensorflow").train, kind), getattr(tf.train, kind)
    records = list(tf.data.TFRecordDataset(real_data / "tfrecord" / name).take(5))
    assert records
    for raw in records:
        message, expected = ours.FromString(raw), theirs.FromString(raw.numpy())
        assert theirs.FromString(message.SerializeToString()) == expected
        assert sorted(str(message).splitlines()) == sorted(str(expected).splitlines())


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", ["bilinear", "bicubic", "area", "lanczos3", "lanczos5"])
def test_resize_gives_tensorflows_values(oracle, method, antialias):
    random = np.random.default_rng(0)
    for _ in range(12):
        pixels = random.integers(0, 256, (2, *random.integers(1, 60, 2), 3), np.uint8)
        size = random.integers(1, 60, 2).tolist()
        ours, theirs = (
            module.image.resize(pixels, size, method, antialias=antialias).numpy()
            for module in (tf, oracle("tensorflow"))
        )
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=0.3 if method == "bicubic" else 0.02)


def test_random_crops_and_flips_have_tensorflows_outcomes(oracle):
    image = np.arange(12, dtype=np.uint8).reshape(3, 4, 1)

    def outcomes(module):
        module.random.set_seed(0)
        steps = (
            lambda: module.image.random_crop(image, [2, 2, 1]),
            lambda: module.image.random_flip_left_right(image),
            lambda: module.image.random_flip_up_down(np.stack([image, image])),
        )
        return [{repr(described(step())) for _ in range(100)} for step in steps]

    assert outcomes(tf) == outcomes(oracle("tensorflow"))


def test_seeds_repeat_a_run_and_keep_a_mask_with_its_image():
    def augment(image, mask):
        flipped = [tf.image.random_flip_left_right(part, seed=5) for part in (image, mask)]
        return [tf.image.random_crop(part, [2, 2, part.shape[2]], seed=6) for part in flipped]

    def run():
        tf.random.set_seed(1)
        masks = np.arange(20 * 16).reshape(20, 4, 4, 1)
        pairs = tf.data.Dataset.from_tensor_slices((masks.repeat(3, 3), masks))
        return next(pairs.shuffle(20).map(augment).batch(20).as_numpy_iterator())

    images, masks = run()
    assert np.array_equal(images[..., :1], masks)
    assert len({tuple(mask.ravel() % 16) for mask in masks}) > 5
    assert np.array_equal(run()[1], masks)
    tf.random.set_seed(None)


def test_lists_accept_what_tutorials_put_in_them():
    assert strings(tf, "é", tf.io.serialize_tensor(1)).bytes_list.value[0] == b"\xc3\xa9"
    assert ints(tf, True, np.False_, np.array(True)) == ints(tf, 1, 0, 1)
    feature = floats(tf, 1)
    feature.float_list.value += [0.1]
    assert feature.float_list.value == [1, float(np.float32(0.1))]


def test_values_work_as_numpy_and_as_bytes():
    specs = {"s": tf.io.FixedLenFeature([], tf.string), "n": tf.io.FixedLenFeature([], tf.int64)}
    row = tf.io.parse_single_example(record(tf, s=strings(tf, b"12\0\0"), n=ints(tf, 2)), specs)
    assert row["s"] == b"12\0\0" == io.BytesIO(row["s"]).read()
    assert pickle.loads(pickle.dumps(row["s"])).numpy() == row["s"].item() == b"12\0\0"
    assert np.asarray(row["s"]).tobytes() == b"12\0\0"
    assert np.frombuffer(row["s"], np.uint8).tolist() == [49, 50, 0, 0]
    pixels = tf.io.decode_raw(row["s"], tf.uint8).reshape(row["n"], -1).astype(tf.float32) / 2
    assert pixels.numpy().tolist() == [[24.5, 25], [0, 0]]
    assert (pixels.sum().numpy(), f"{row['n']:03d}", "abc"[row["n"]]) == (49.5, "002", "c")
    pixels[0, 0] = 1
    assert pixels.max(axis=0).tolist() == [1, 25]


def test_shuffle_is_a_seeded_sliding_window(tmp_path):
    spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
    dataset = tf.data.TFRecordDataset(write_digits(tf, tmp_path / "a", 50))
    labels = dataset.map(lambda raw: tf.io.parse_single_example(raw, spec)["label"])

    def passes(**options):
        shuffled = labels.shuffle(10, **options)
        return [list(shuffled.as_numpy_iterator()) for _ in range(2)]

    first, second = passes(seed=3)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second and passes(seed=3) == [first, second]
    assert all(label < position + 10 for position, label in enumerate(first))
    assert any(label // 10 != position // 10 for position, label in enumerate(first))
    first, second = passes(reshuffle_each_iteration=False)
    assert first == second != passes(reshuffle_each_iteration=False)[0]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"lable": tf.io.FixedLenFeature([], tf.int64)}, r"'lable'.*missing.*\['label'\]"),
        ({"label": tf.io.VarLenFeature(tf.string)}, "holds tf.int64, but .* tf.string"),
        ({"label": tf.io.FixedLenFeature([], tf.int64)}, "Example 1 in the batch holds 2 values"),
    ],
)
def test_mismatch_says_what_the_record_holds(spec, words):
    batch = [record(tf, label=ints(tf, 1)), record(tf, label=ints(tf, 1, 2))]
    with pytest.raises(fm.SchemaError, match=words):
        tf.io.parse_example(batch, spec)


def test_a_cut_that_tensorflow_passes_over_is_an_error(tmp_path):
    path = tmp_path / "cut.tfrecord"
    write_digits(tf, path, 3)
    path.write_bytes(path.read_bytes() + b"\7\0\0")
    with pytest.raises(fm.FormatError, match="cut.tfrecord, record 3"):
        list(tf.data.TFRecordDataset(path).batch(2).prefetch(1))


def test_other_names_say_what_is_covered():
    owners = (tf, tf.io, tf.train, tf.data, tf.image, tf.compat.v1, tf.data.TFRecordDataset([]))
    for owner, name in itertools.product(owners, ("keras", "matmul", "np", "Any")):
        with pytest.raises(AttributeError, match=f"{name} is not provided.*TFRecord part"):
            getattr(owner, name)


def test_earlier_file_stays_until_the_writer_is_closed(tmp_path):
    path = write_digits(tf, tmp_path / "a", 2)
    with pytest.raises(KeyError), tf.io.TFRecordWriter(path) as writer:
        writer.write(b"half")
        with pytest.raises(RuntimeError, match="still being written"):
            list(tf.data.TFRecordDataset(path))
        raise KeyError
    assert len(list(tf.data.TFRecordDataset(path))) == 2
    assert [file.name for file in tmp_path.iterdir()] == ["a"]


def test_dropped_writer_is_finished_with_a_warning(tmp_path):
    with pytest.warns(FeedmillWarning, match="never closed"):
        tf.io.TFRecordWriter(tmp_path / "a").write(b"x")
    assert list(fm.read_records(tmp_path / "a")) == [b"x"]


@pytest.mark.parametrize(
    ("ending", "warning", "payloads"),
    [
        ("pass", "never closed", [b"new"]),
        ("os.wait() if os.fork() else sys.exit(); writer.write(b'2')", "never", [b"new", b"2"]),
        ("1 / 0", "was not written", [b"earlier"]),
    ],
)
def test_writer_left_open_at_exit(tmp_path, ending, warning, payloads):
    with fm.RecordWriter(tmp_path / "a") as earlier:
        earlier.write(b"earlier")
    program = f"""
import os, sys, feedmill.compat.tensorflow as tf
tf.io.TFRecordWriter("a2").close(); os.remove("a2")
writer = tf.io.TFRecordWriter("a", "GZIP")
writer.write(b"new")
assert not {{"tensorflow", "google.protobuf"}} & set(sys.modules)
{ending}
"""
    run = [sys.executable, "-c", program]
    assert warning in subprocess.run(run, cwd=tmp_path, capture_output=True, text=True).stderr
    assert list(fm.read_records(tmp_path / "a")) == payloads
    assert [file.name for file in tmp_path.iterdir()] == ["a"]
