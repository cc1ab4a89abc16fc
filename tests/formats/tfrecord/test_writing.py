import errno
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tfrecord_tools import example, frame, numbered, save

import feedmill as fm
from feedmill.core.columns import are_equal
from feedmill.storage.output import Sink


def round_trip(data, folder, **options):
    fm.write(data, folder / "a.tfrecord", overwrite=True, **options)
    return fm.open(folder / "a.tfrecord")


@pytest.mark.parametrize("dtype", "?bBhHiIqQefdFDg")
def test_every_number_type_round_trips(tmp_path, dtype):
    rng, kind = np.random.default_rng(0), np.dtype(dtype).kind
    values = np.frombuffer(rng.bytes(24 * np.dtype(dtype).itemsize), dtype).copy()
    if kind in "bfc":
        values = (rng.normal(size=24) if kind != "b" else rng.integers(0, 2, 24)).astype(dtype)
        values[:3] = [np.nan, np.inf, 0] if kind != "b" else 1
    rows = fm.Ragged(values, [0, 5, 5, 6, 24])
    batch = {
        "scalar": values[:4],
        "matrix": values.reshape(4, 2, 3),
        "nothing": values[:0].reshape(4, 0),
        "ragged": rows,
        "pairs": fm.Ragged(values.reshape(-1, 2), [0, 0, 2, 3, 12]),
        "nested": fm.Ragged(rows, [0, 3, 3, 3, 4]),
        "varied": [values[:n].reshape(2, -1) for n in (2, 4, 6, 8)],
    }
    if dtype == "g":  # Such arrays are stored as tensors, and TensorFlow has no long double.
        del batch["varied"]
    original = fm.from_arrays(batch)
    ds = round_trip(original, tmp_path)
    for name, column in original[:].items():
        assert are_equal(ds[name], column), name
        assert are_equal(ds[[3, 1]][name], column[[3, 1]]), name
        assert ds.schema[name] == original.schema[name] or name == "varied"


def test_text_classes_and_defaults_round_trip(tmp_path):
    batch = {
        "s": ["猫", "", "a\0"],
        "b": [b"\0", b"", b"\xff\0"],
        "words": [["a", ""], [], ["c"]],
        "名": [0, 1, 0],
    }
    schema = {
        "名": fm.Field("uint8", classes=["=1", "犬"], default=1),
        "b": fm.Field(bytes, default=b"\xff"),
    }
    ds = round_trip(batch, tmp_path, schema=schema)
    assert {name: column.tolist() for name, column in ds[:].items()} == batch
    assert {name: ds.schema[name] for name in schema} == schema


@pytest.mark.parametrize("encoding", [None, "raw", "tensor", "png"])
@pytest.mark.parametrize("sequence", [False, True])
def test_schema_chooses_the_encoding(tmp_path, encoding, sequence):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 4, 6, 3), np.uint8)
    column = fm.Ragged(pixels, [0, 2, 2, 5]) if sequence else pixels
    field = fm.Field("uint8", (None,) * sequence + (4, 6, 3), encoding=encoding, sequence=sequence)
    ds = round_trip({"x": column}, tmp_path, schema={"x": field})
    assert ds.schema == {"x": field}
    assert are_equal(ds["x"], column)


def test_untouched_images_are_copied_and_changed_ones_stay_exact(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    field = fm.Field("uint8", (16, 16, 3), encoding="jpeg")
    photos = round_trip({"image": pixels}, tmp_path / "a", schema={"image": field})
    blobs = fm.open(tmp_path / "a", decode=False)["image"]
    round_trip(photos.select([2, 0]), tmp_path / "b")
    assert fm.open(tmp_path / "b", decode=False)["image"].tolist() == [blobs[2], blobs[0]]
    assert np.array_equal(
        round_trip(photos.map(lambda b: b), tmp_path / "c")["image"], photos["image"]
    )
    given = round_trip(({"image": blob} for blob in blobs), tmp_path / "d", schema={"image": field})
    assert np.array_equal(given["image"], photos["image"])


def test_rows_from_a_generator(tmp_path):
    def rows():
        reused = np.zeros(2, np.float32)
        for n in range(2500):
            reused[:] = n
            row = {"n": n, "list": [n, n], "array": reused, "gappy": None if n == 2000 else n / 3}
            yield row | {"empty": [] if n < 2400 else ["a"]} | ({"late": 1} if n == 2499 else {})

    ds = round_trip(rows(), tmp_path, shards=3)
    assert {name: field.shape for name, field in ds.schema.items()} == {
        "n": (), "list": (None,), "array": (2,), "gappy": (None,), "empty": (None,), "late": (None,)
    }  # fmt: skip
    assert ds["array"][:, 0].tolist() == ds["n"].tolist() == list(range(2500))
    assert ds["gappy"].fill(-1)[1999:2001].tolist() == [1999 / 3, -1]
    assert (ds["empty"].lengths.sum(), ds[2499]["empty"].tolist(), ds["late"].values.tolist()) == (
        100,
        ["a"],
        [1],
    )


@pytest.mark.parametrize(
    ("early", "late", "schema"),
    [
        (1, 1.5, None),
        (1, "a", None),
        (np.float32(1), 0.1, None),
        (np.eye(2), np.eye(3), None),
        (1, 300, {"x": fm.Field("uint8")}),
    ],
)
def test_a_value_that_would_change_is_refused_and_nothing_is_left(tmp_path, early, late, schema):
    rows = itertools.chain([{"x": early}] * 1024, [{"x": late}])
    with pytest.raises(fm.SchemaError, match="row 1024: column 'x'"):
        fm.write(rows, tmp_path / "new/a.tfrecord", schema=schema)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("count", [0, 3, 4, 4099])
@pytest.mark.parametrize("suffix", [".tfrecord", ".tfrecord.gz"])
def test_shards_are_equal_runs_and_the_same_from_any_input(tmp_path, count, suffix):
    schema = {"n": fm.Field("int64")}
    inputs = {"a": {"n": np.arange(count)}, "b": ({"n": n} for n in range(count))}
    a, b = (
        fm.write(d, tmp_path / k / f"train{suffix}", shards=4, schema=schema)
        for k, d in inputs.items()
    )
    assert [Path(p).name for p in a] == [f"train-0000{i}-of-00004{suffix}" for i in range(4)]
    assert [Path(p).read_bytes() for p in a] == [Path(p).read_bytes() for p in b]
    assert {len(fm.open(p)) for p in a} <= {count // 4, count // 4 + 1}
    assert list(fm.read_records(tmp_path / "a")) == numbered(0, count)
    assert fm.open(tmp_path / "a" / f"train{suffix}").schema == schema


def test_overwriting_replaces_the_whole_earlier_set_and_no_more(tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    old = round_trip({"n": range(9)}, tmp_path, shards=3)
    with pytest.raises(FileExistsError):
        fm.write(old, tmp_path / "a.tfrecord", shards=2)
    assert round_trip(old.select([1, 2]), tmp_path)["n"].tolist() == [1, 2]
    assert sorted(os.listdir(tmp_path)) == ["a.tfrecord", "a.tfrecord.feedmill.json", "a.txt"]


def test_splits_in_one_folder(tmp_path):
    for n, split in enumerate(["seen", "unseen"]):
        fm.write({"n": [n]}, tmp_path, format="tfrecord", split=split)
    assert fm.splits(tmp_path) == ["seen", "unseen"]
    assert fm.open(tmp_path, split="unseen")["n"].tolist() == [1]


def test_sets_that_store_a_column_differently_are_not_mixed(tmp_path):
    paths = [
        fm.write({"x": np.ones((1, 2, 2), t)}, tmp_path / f"{t}.tfrecord")[0] for t in ("u1", "f8")
    ]
    with pytest.raises(fm.SchemaError, match="disagree about column 'x'"):
        fm.open(paths)


@pytest.mark.parametrize("survived", range(6))
def test_a_kill_while_publishing_never_leaves_a_mixture(tmp_path, survived):
    round_trip({"n": [0, 0, 0]}, tmp_path, shards=3)
    script = f"""import os, sys, feedmill as fm
replace, left = os.replace, iter(range({survived}))
os.replace = lambda *paths: os._exit(9) if next(left, None) is None else replace(*paths)
fm.write({{"n": [1, 1, 1]}}, sys.argv[1], shards=3, overwrite=True)"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.tfrecord"], check=survived == 5)
    for path in (tmp_path, tmp_path / "a.tfrecord", tmp_path / "a-*"):
        if survived in (0, 5):
            assert fm.open(path)["n"].tolist() == [survived // 5] * 3
        else:
            with pytest.raises(fm.FormatError, match="unfinished"):
                fm.open(path)
    assert round_trip({"n": [2]}, tmp_path)["n"].tolist() == [2]
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("failing", range(4))
def test_a_full_disk_leaves_the_earlier_output(tmp_path, monkeypatch, failing):
    round_trip({"n": [0, 0]}, tmp_path, shards=2)
    before, calls, write = sorted(os.listdir(tmp_path)), itertools.count(), Sink.write

    def write_until_full(sink, data):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(sink, data)

    monkeypatch.setattr(Sink, "write", write_until_full)
    with pytest.raises(OSError, match="No space"):
        round_trip({"n": [1, 1]}, tmp_path, shards=2)
    assert (fm.open(tmp_path)["n"].tolist(), sorted(os.listdir(tmp_path))) == ([0, 0], before)


def test_a_sidecar_of_other_data_is_ignored(tmp_path):
    round_trip({"n": np.int8([1, 2])}, tmp_path)
    save(tmp_path / "a.tfrecord", *[example(other=[1.5])] * 3)
    with pytest.warns(UserWarning, match="is ignored"):
        assert fm.open(tmp_path)["other"].tolist() == [1.5] * 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "Upgrade"),
        ({"columns": {"n": {"dtype": "O"}}}, "damaged"),
        ({"files": 1}, "damaged"),
    ],
)
def test_an_unreadable_sidecar_is_named(tmp_path, change, words):
    round_trip({"n": [1]}, tmp_path)
    sidecar = tmp_path / "a.tfrecord.feedmill.json"
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | change))
    with pytest.raises(fm.FormatError, match=f"feedmill.json.*{words}"):
        fm.open(tmp_path)


def test_record_writer(tmp_path):
    round_trip({"n": [1]}, tmp_path)
    path, payloads = tmp_path / "a.tfrecord", [b"", b"abc", bytes(300_000), b"z"]
    with pytest.raises(FileExistsError):
        fm.RecordWriter(path)
    with pytest.raises(TypeError, match="bytes"), fm.RecordWriter(path, overwrite=True) as writer:
        writer.write("text")
    assert len(fm.open(path)) == 1
    with fm.RecordWriter(path, overwrite=True) as writer:
        for payload in payloads:
            writer.write(payload)
    assert path.read_bytes() == frame(*payloads)
    assert (
        path.read_bytes()[:35].hex()
        == "000000000000000029039807d8ea82a20300000000000000b099490e6162636e57f121"
    )
    assert os.listdir(tmp_path) == ["a.tfrecord"]
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"late")


@pytest.mark.parametrize("alike", [1, 1024])
def test_boxes_are_ragged_float_lists(tmp_path, alike):
    rows = [{"boxes": np.ones((count, 4), np.float32)} for count in [1] * alike + [0, 2]]
    ds = round_trip(rows, tmp_path)
    assert ds.schema == {"boxes": fm.Field("float32", (None, 4))}
    assert ds["boxes"].lengths[-3:].tolist() == [1, 0, 2]
    assert list(fm.read_records(tmp_path))[-1] == example(boxes=[1.0] * 8)


@pytest.mark.parametrize("shards", [None, 2])
def test_no_rows_under_a_name_that_tells_nothing(tmp_path, shards):
    fm.write({"n": np.int8([])}, tmp_path / "data", format="tfrecord", shards=shards)
    for path in (tmp_path, tmp_path / "data"):
        assert (len(fm.open(path)), fm.open(path).schema) == (0, {"n": fm.Field("int8")})
