"""Writing folders of images."""

import gzip
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from image_files import noise, opened, oriented, put, saved

import feedmill as fm
from feedmill.casting import objects
from feedmill.errors import FeedmillWarning
from feedmill.formats.images.export import is_output

SIDECAR = "image-folder.feedmill.json"
LAYOUTS = pytest.mark.parametrize("layout", ["numbered", "classes"])


def batch_of(count, seed=0):
    return {"image": noise(count, 3, 4, seed=seed), "label": np.arange(count) * 7 % 12 - 1}


def export(data, path, **options):
    return fm.write(data, path, format="images", **options)


def assert_holds(path, batch, **options):
    found = fm.open(path, **options)[:]
    assert list(found) == list(batch)
    for name, column in batch.items():
        np.testing.assert_array_equal(found[name], column, strict=True)


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_mnist_is_exact_and_small(real_data, tmp_path):
    raw = gzip.decompress((real_data / "mnist" / "t10k-images-idx3-ubyte.gz").read_bytes())
    expected = np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 28, 28)[:1500]
    ds = fm.open(real_data / "mnist", split="test").select(range(1500))
    assert export(ds, tmp_path, split="test") == [str(tmp_path / "test")]
    names = [f"{row}-{label}.png" for row, label in enumerate(ds["label"], 1)]
    assert names[:3] == ["1-7.png", "2-2.png", "3-1.png"]
    assert set(os.listdir(tmp_path / "test")) == {*names, SIDECAR}
    blobs = [(tmp_path / "test" / name).read_bytes() for name in names]
    np.testing.assert_array_equal([np.array(opened(blob)) for blob in blobs], expected)
    assert sum(map(len, blobs)) < 1.1 * sum(len(saved(pixels)) for pixels in expected)


@LAYOUTS
@pytest.mark.parametrize(
    ("count", "rest", "bits"), [(30, (), 8), (0, (3,), 8), (3, (1,), 8), (3, (4,), 16)]
)
def test_names_types_and_order_survive(tmp_path, layout, count, rest, bits):
    batch = {"x": noise(count, 5, 6, *rest, bits=bits), "y": batch_of(count)["label"].astype("i1")}
    export(batch, tmp_path / "out", layout=layout)
    assert_holds(tmp_path / "out", batch)
    assert_holds(shutil.make_archive(tmp_path / "a", "zip", tmp_path, "out"), batch)


def test_a_stream_of_unlabelled_images_of_any_size(tmp_path):
    pictures = [noise(side, 9 - side, 3) for side in (2, 7, 4)]
    export(({"image": pixels} for pixels in pictures), tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["1.png", "2.png", "3.png", SIDECAR]
    assert [row["image"].tolist() for row in fm.open(tmp_path)] == [p.tolist() for p in pictures]


def test_class_names_give_safe_distinct_folders_and_come_back(tmp_path):
    names = ["T-shirt/top", "..", "CON", "a", "A", "a", "", "/etc", "猫", "é", "e\u0301", "nul.txt"]
    names += ["x" * 300, "x" * 301, "__MACOSX", "end. ", "7", "train", "a~5", "\x1b[0m", SIDECAR]
    batch = {"image": noise(len(names), 2, 2), "label": np.arange(len(names))[::-1]}
    label = fm.Field("int64", classes=names)
    export(batch, tmp_path / "out", layout="classes", schema={"label": label})
    folders = [path.name for path in (tmp_path / "out").iterdir() if path.is_dir()]
    assert len({name.lower() for name in folders}) == len(names)
    assert {"T-shirt%2Ftop", "%2E%2E", "%43ON", "a", "A~4", "猫", "%6Eul.txt"} < set(folders)
    assert os.listdir(tmp_path) == ["out"]
    assert fm.open(tmp_path / "out").schema["label"] == label
    assert_holds(tmp_path / "out", batch)


def test_keras_reads_class_folders(oracle, tmp_path):
    batch = {"image": noise(6, 4, 4, 3), "label": np.array([0, 0, 1, 1, 2, 2])}
    schema = {"label": fm.Field("int64", classes=["ant", "bee", "cow"])}
    export(batch, tmp_path, layout="classes", schema=schema)
    load = oracle("tensorflow").keras.utils.image_dataset_from_directory
    theirs = load(tmp_path, image_size=(4, 4), shuffle=False)
    assert theirs.class_names == ["ant", "bee", "cow"]
    for found, expected in zip(next(iter(theirs)), batch.values(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_split_added_by_hand_takes_the_exports_labels(tmp_path):
    batch = {"image": noise(2, 1, 1), "label": np.arange(2)}
    schema = {"label": fm.Field("int64", classes=["zebra", "ant"])}
    export(batch, tmp_path, split="train", layout="classes", schema=schema)
    put(tmp_path, {"test/ant/new.png": noise(1, 1)})
    assert fm.open(tmp_path, split="test")["label"].tolist() == [1]


def test_encoded_images_are_copied_and_stay_as_stored(tmp_path):
    blobs = [oriented(noise(8, 16, 3), 6, "jpeg"), saved(noise(8, 16, 3))]
    export({"image": objects(blobs)}, tmp_path / "a")
    export(fm.open(tmp_path / "a"), tmp_path / "b")
    assert [(tmp_path / "b" / name).read_bytes() for name in ("1.jpg", "2.png")] == blobs
    assert_holds(tmp_path / "b", {"image": np.array([np.array(opened(b)) for b in blobs])})


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        (batch_of(2) | {"weight": np.ones(2)}, "no room for 'weight'"),
        ({"image": np.ones((2, 3, 3), "f4")}, "uint8 or uint16"),
        ({"image": noise(2, 784)}, "height, width"),
        ({"image": objects([saved(noise(1, 1)), b"text"])}, "row 1.*neither PNG nor JPEG"),
    ],
)
def test_what_a_folder_cannot_hold_is_refused_without_a_trace(tmp_path, batch, words):
    with pytest.raises(fm.SchemaError, match=words):
        export(batch, tmp_path / "out", split="train")
    assert not os.listdir(tmp_path)


@LAYOUTS
def test_overwrite_replaces_only_the_earlier_output(tmp_path, layout):
    export(batch_of(20), tmp_path, split="train", layout="classes")
    export(batch_of(5), tmp_path, split="mine")
    put(tmp_path, {"train/notes.txt": b"one", "train/6/notes.txt": b"two"})
    assert is_output(str(tmp_path / "train")) and not is_output(str(tmp_path))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        export(batch_of(3), tmp_path, split="train")
    export(batch_of(3, seed=1), tmp_path, split="train", layout=layout, overwrite=True)
    assert_holds(tmp_path, batch_of(3, seed=1), split="train")
    assert_holds(tmp_path, batch_of(5), split="mine")
    assert sorted(path.read_bytes() for path in tmp_path.rglob("*.txt")) == [b"one", b"two"]
    assert not (tmp_path / "train" / "10").exists()


@pytest.mark.parametrize(
    ("count", "name"), [(0, "1-5.png"), (2, "me.png"), (2, "3-1.png"), (2, "2-1.jpg")]
)
def test_a_users_image_is_never_replaced(tmp_path, count, name):
    if count:
        export(batch_of(count), tmp_path)
    before = snapshot(put(tmp_path, {name: noise(1, 1)}))
    with pytest.raises(FileExistsError, match="no part of an earlier output"):
        export(batch_of(4), tmp_path, overwrite=True)
    assert snapshot(tmp_path) == before


def test_an_interruption_leaves_the_earlier_output(tmp_path):
    def rows():
        yield from fm.from_arrays(batch_of(1500))
        raise KeyboardInterrupt

    export(batch_of(3), tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        export(rows(), tmp_path, overwrite=True)
    assert snapshot(tmp_path) == before


KILLED = """
import os, sys, numpy, feedmill
os.rename = lambda *paths: os._exit(9)
batch = {"image": numpy.zeros((5, 2, 2), "u1")}
feedmill.write(batch, sys.argv[1], format="images", overwrite=True)
"""


@pytest.mark.parametrize("existed", [False, True])
def test_a_killed_writer_leaves_nothing_that_opens(tmp_path, existed):
    out = tmp_path / "out"
    if existed:
        export(batch_of(3), out)
    assert subprocess.run([sys.executable, "-c", KILLED, out]).returncode == 9
    with pytest.raises(
        fm.FormatError if existed else FileNotFoundError, match="unfinished|No such"
    ):
        fm.open(out)
    export(batch_of(2), out, overwrite=True)
    assert_holds(out, batch_of(2))
    assert os.name != "posix" or not list(tmp_path.rglob(".*"))


def test_a_sidecar_that_no_longer_fits_is_not_trusted(tmp_path):
    export({"image": noise(3, 2, 2), "label": np.array([4, 4, 9])}, tmp_path, layout="classes")
    assert fm.verify(tmp_path).ok
    (tmp_path / "4" / "1-4.png").rename(tmp_path / "9" / "1-4.png")
    with pytest.warns(FeedmillWarning, match="moved or renamed"):
        assert fm.open(tmp_path)["label"].tolist() == [4, 9, 9]
    assert "no longer fits" in str(fm.verify(tmp_path).problems[0])


def test_images_edited_in_place_are_looked_at(tmp_path):
    export(batch_of(2), tmp_path)
    assert fm.open(put(tmp_path, {"2-6.png": noise(9, 9, 3)}))[1]["image"].shape == (9, 9, 3)


@pytest.mark.parametrize(
    ("text", "words"), [("{", "JSON"), ('{"version": 2}', "Upgrade"), ('{"version": 1}', "damaged")]
)
def test_an_unreadable_sidecar_is_an_error(tmp_path, text, words):
    export(batch_of(2), tmp_path)
    (tmp_path / SIDECAR).write_text(text)
    with pytest.raises(fm.FormatError, match=words):
        fm.open(tmp_path)
