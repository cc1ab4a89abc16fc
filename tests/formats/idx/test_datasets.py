"""open and write on pairs of IDX files."""

import gzip
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.formats import shard, stored_array

IMAGES = np.random.default_rng(0).integers(0, 256, (50, 4, 3), np.uint8)
LABELS = np.arange(50, dtype=np.uint8) % 7
USUAL = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def pair(folder, names=USUAL, images=IMAGES, labels=LABELS):
    for name, array in zip(names, (images, labels), strict=True):
        fm.write_idx(folder / name, array)
    return folder / names[0], folder / names[1]


def assert_whole(dataset, rows=slice(None)):
    batch = dataset[:]
    assert list(batch) == ["image", "label"]
    assert (batch["image"].dtype, batch["label"].dtype) == (np.uint8, np.int64)
    assert np.array_equal(batch["image"], IMAGES[rows])
    assert np.array_equal(batch["label"], LABELS[rows])


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(shard, "HELD_BYTES", 0)
    monkeypatch.setattr(stored_array, "_QUICK_BYTES", 0)
    monkeypatch.setattr(stored_array, "_PIECE_BYTES", 100)


@pytest.mark.parametrize(
    ("split", "images", "labels"),
    [
        ("test", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte.gz"),
        ("test", "t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte"),
        ("test", "T10K-IMAGES-IDX3-UBYTE.GZ", "test-labels-idx1-ubyte.xz"),
        ("test", "emnist-mnist-test-images-idx3-ubyte", "emnist-mnist-test-labels-idx1-ubyte"),
        ("train", *(f"{name}/{name}" for name in USUAL)),
        ("train", *(f"MNIST/raw/{name}" for name in USUAL)),
        ("val", "val_images.idx", "val_labels.idx"),
        ("xnist", "xnist-images-idx3-ubyte.xz", "xnist-labels-idx1-ubyte.bz2"),
    ],
)
def test_names_as_people_have_them(tmp_path, split, images, labels):
    pair(tmp_path, (images, labels))
    assert fm.splits(tmp_path) == [split]
    assert_whole(fm.open(tmp_path, split=split))
    assert_whole(fm.open(tmp_path / images))
    assert list(fm.open(tmp_path / labels).schema) == ["label"]


def test_splits_in_folders_of_their_own(tmp_path):
    pair(tmp_path / "train", ("images.idx", "labels.idx"))
    pair(tmp_path / "test", ("images.idx", "labels.idx"), IMAGES[:5], LABELS[:5])
    assert fm.splits(tmp_path) == ["train", "test"]
    assert_whole(fm.open(tmp_path, split="test"), slice(5))


def test_splits_of_different_datasets_are_not_taken_for_one(tmp_path):
    pair(tmp_path / "MNIST" / "raw")
    pair(tmp_path / "KMNIST" / "raw", ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"))
    assert fm.splits(tmp_path) == ["KMNIST-raw-test", "MNIST-raw-train"]


def test_a_zip_of_several_datasets(tmp_path):
    names = [
        f"emnist-{kind}-{split}" for kind in ("digits", "mnist") for split in ("test", "train")
    ]
    with zipfile.ZipFile(tmp_path / "gzip.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for rows, name in enumerate(names, 1):
            files = f"{name}-images-idx3-ubyte.gz", f"{name}-labels-idx1-ubyte"
            for path in pair(tmp_path / "parts", files, IMAGES[:rows], LABELS[:rows]):
                archive.write(path, f"gzip/{path.name}")
    assert fm.splits(tmp_path / "gzip.zip") == names
    with pytest.raises(ValueError, match="emnist-digits-train"):
        fm.open(tmp_path / "gzip.zip", split="train")
    assert_whole(fm.open(tmp_path / "gzip.zip", split=names[2]), slice(3))
    assert_whole(fm.open(tmp_path / f"gzip.zip/gzip/{names[1]}-images-idx3-ubyte.gz"), slice(2))


def test_each_file_in_a_zip_of_its_own(tmp_path):
    for path in pair(tmp_path):
        with zipfile.ZipFile(f"{path}.zip", "w") as archive:
            archive.write(path, path.name)
        path.unlink()
    assert_whole(fm.open(tmp_path))


def test_copies_side_by_side(tmp_path):
    images, labels = pair(tmp_path)
    pair(tmp_path, [f"{name}.gz" for name in USUAL])
    assert_whole(fm.open(tmp_path))
    fm.write_idx(f"{labels}.gz", LABELS[::-1], overwrite=True)
    with pytest.warns(FeedmillWarning, match="differ"):
        assert_whole(fm.open(tmp_path))
    os.remove(f"{labels}.gz")
    os.truncate(images, 600)
    with pytest.warns(FeedmillWarning, match="damaged"):
        assert_whole(fm.open(tmp_path))


def test_files_with_any_names(tmp_path):
    images, labels = pair(tmp_path, ("a", "b"))
    assert list(fm.open(images).schema) == ["image"]
    assert_whole(fm.open(images, labels=labels))
    assert_whole(fm.open([labels, images]))
    with pytest.raises(fm.FormatError, match="swapped"):
        fm.open(labels, labels=images)


def test_counts_that_differ(tmp_path):
    pair(tmp_path, labels=LABELS[:49])
    for on_error in ("raise", "skip"):
        with pytest.raises(fm.FormatError, match="50 images.* 49 labels"):
            fm.open(tmp_path, on_error=on_error)


def test_one_hot_labels_are_not_taken_for_a_table(tmp_path):
    one_hot = np.eye(7, dtype=np.uint8)[LABELS]
    pair(tmp_path, (USUAL[0], "train-labels-idx2-ubyte"), labels=one_hot)
    assert np.array_equal(fm.open(tmp_path)["label"], one_hot)


def test_a_plain_file_larger_than_memory_opens(tmp_path, absent):
    if os.name != "posix":
        absent("files are not sparse by default here")
    with open(tmp_path / USUAL[0], "wb") as file:
        file.write(struct.pack(">4I", 2051, 10**9, 28, 28))
        file.seek(16 + 784 * 10**9 - 1)  # Sparse: it takes no room.
        file.write(b"\x09")
    dataset = fm.open(tmp_path)
    assert len(dataset) == 10**9
    assert dataset[-1]["image"][-1, -2:].tolist() == [0, 9]
    assert not next(iter(fm.Loader(dataset, 8, shuffle=True)))["image"].any()
    os.remove(tmp_path / USUAL[0])


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("is_large", [False, True])
def test_rows_by_index_and_in_order(tmp_path, request, suffix, is_large):
    if is_large:
        request.getfixturevalue("as_if_large")
    wide = IMAGES.astype(np.int16) * -100
    pair(tmp_path, [name + suffix for name in USUAL], wide)
    opened = fm.open(tmp_path)
    opened[0]["image"][:] = 0
    dataset = pickle.loads(pickle.dumps(opened))
    assert wide.tobytes() not in pickle.dumps(opened)
    for rows in ([], [0], [7, 8, 9, 9, 3, 49, 0, 1]):
        assert np.array_equal(opened[rows]["image"], wide[rows])
    loader = fm.Loader(dataset, 7)
    batches = iter(loader)
    next(batches)
    resumed = fm.Loader(dataset, 9)
    resumed.load_state_dict(loader.state_dict())
    assert np.array_equal(np.concatenate([batch["image"] for batch in resumed]), wide[7:])


def test_a_large_compressed_file_is_unpacked_only_for_random_access(tmp_path, cache, as_if_large):
    pair(tmp_path, [f"{name}.gz" for name in USUAL])
    dataset = fm.open(tmp_path)
    assert_whole(dataset)
    assert not list(cache.iterdir())
    assert np.array_equal(dataset[31]["image"], IMAGES[31])
    assert list(cache.iterdir())


@pytest.mark.parametrize(("change", "message"), [(-1, "cut short"), (1, "left over")])
def test_a_large_compressed_file_is_checked_when_read(tmp_path, as_if_large, change, message):
    images, _ = pair(tmp_path)
    images.write_bytes(gzip.compress((images.read_bytes() + b"\0")[: 616 + change]))
    dataset = fm.open(tmp_path)
    for index in (slice(None), 0):
        with pytest.raises(fm.FormatError, match=message):
            dataset[index]


def test_a_copy_that_cannot_fit_is_refused_beforehand(tmp_path, as_if_large):
    (tmp_path / USUAL[0]).write_bytes(gzip.compress(struct.pack(">4I", 2051, 2**31, 2**15, 2**15)))
    with pytest.raises(OSError, match='shuffle="blocks"'):
        fm.open(tmp_path)[0]


def test_skipping_keeps_the_rows_before_a_cut(tmp_path):
    images, _ = pair(tmp_path)
    os.truncate(images, 16 + 12 * 20 + 5)
    with pytest.warns(FeedmillWarning, match="30 of its 50"):
        assert_whole(fm.open(tmp_path, on_error="skip"), slice(20))


def test_skipping_trusts_no_row_under_a_wrong_checksum(tmp_path):
    images, _ = pair(tmp_path)
    packed = bytearray(gzip.compress(images.read_bytes(), 0))
    packed[100] ^= 1
    images.write_bytes(packed)
    with pytest.raises(fm.FormatError, match="damaged"):
        fm.open(tmp_path, on_error="skip")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("as_rows", [False, True])
@pytest.mark.parametrize(
    ("image", "label", "names"),
    [
        (IMAGES, LABELS.astype(np.int64), ("3-ubyte", "1-ubyte")),
        (IMAGES[..., None], LABELS.astype(np.int32) * 50, ("3-ubyte", "1-short")),
        (IMAGES.reshape(50, 2, 2, 3), LABELS.astype(np.int64) - 70_000, ("4-ubyte", "1-int")),
        (IMAGES.astype(np.float16), LABELS / 3, ("3-float", "1-double")),
        (IMAGES > 9, np.full((50, 2), 70_000), ("3-ubyte", "2-int")),
        (IMAGES.astype(np.uint64) * 2, LABELS > 2, ("3-short", "1-ubyte")),
    ],
)
def test_what_is_written_comes_back(tmp_path, image, label, names, as_rows, compression):
    dataset = fm.from_arrays(image=image, label=label)
    data = iter(dataset) if as_rows else dataset
    paths = fm.write(data, tmp_path, format="idx", split="test", compression=compression)
    end = ".gz" if compression else ""
    expected = [f"t10k-images-idx{names[0]}{end}", f"t10k-labels-idx{names[1]}{end}"]
    assert paths == [str(tmp_path / name) for name in expected]
    assert sorted(os.listdir(tmp_path)) == ["t10k-idx.feedmill.json", *expected]
    back = fm.open(tmp_path, split="test")
    assert back.schema == dataset.schema
    for name, column in back[:].items():
        assert column.dtype == dataset.schema[name].dtype
        assert np.array_equal(column, dataset[name])
    assert np.array_equal(fm.read_idx(paths[1]), label)


def test_a_late_label_widens_the_whole_file(tmp_path):
    labels = [1] * 5000 + [300]
    (path,) = fm.write(({"label": label} for label in labels), tmp_path, format="idx")
    assert fm.read_idx(path).tolist() == labels


def test_no_rows(tmp_path):
    fm.write({"image": IMAGES[:0], "label": LABELS[:0].astype(np.int64)}, tmp_path, format="idx")
    assert_whole(fm.open(tmp_path), slice(0))


def test_images_of_undeclared_size(tmp_path):
    mixed = fm.from_arrays(image=[*IMAGES, np.zeros((2, 2), np.uint8)], label=[*LABELS.tolist(), 0])
    with pytest.raises(fm.SchemaError, match=r"row 50.*\(2, 2\).*\(4, 3\).*resize"):
        fm.write(mixed, tmp_path, format="idx")
    fm.write(mixed.select(range(50)), tmp_path, format="idx")
    assert_whole(fm.open(tmp_path))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"image": IMAGES, "name": ["a"] * 50}, "not for 'name'"),
        ({"label": ["cat"]}, "text"),
        ({"label": fm.Ragged.from_rows([[1], []])}, "varies in length"),
        ({"label": [0, 1, 2**40]}, "row 2.*1099511627776"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, columns, message):
    with pytest.raises(fm.SchemaError, match=message):
        fm.write(columns, tmp_path / "out", format="idx")
    assert not os.listdir(tmp_path)


def test_only_the_same_split_collides(tmp_path):
    pair(tmp_path, [f"{name}.gz" for name in USUAL])
    small = fm.open(tmp_path).select(range(3))
    fm.write(small, tmp_path, format="idx", split="val")
    with pytest.raises(FileExistsError):
        fm.write(small, tmp_path, format="idx")
    with pytest.raises(FileExistsError, match="would be paired"):
        fm.write({"image": IMAGES}, tmp_path, format="idx", overwrite=True)
    fm.write(small, tmp_path, format="idx", overwrite=True)
    assert not list(tmp_path.glob("*.gz"))
    for split in ("train", "val"):
        assert_whole(fm.open(tmp_path, split=split), slice(3))
    fm.write({"image": IMAGES}, tmp_path, format="idx", overwrite=True)
    assert list(fm.open(tmp_path, split="train").schema) == ["image"]


def test_a_path_that_names_the_image_file(tmp_path):
    paths = fm.write({"image": IMAGES, "label": LABELS.tolist()}, tmp_path / "my-images.idx.gz")
    assert paths == [str(tmp_path / n) for n in ("my-images.idx.gz", "my-labels-idx1-ubyte.gz")]
    assert_whole(fm.open(paths[0]))


@pytest.fixture
def written(tmp_path):
    schema = {"label": fm.Field("int64", classes=list("abcdefg"))}
    return fm.write({"image": IMAGES, "label": LABELS}, tmp_path, format="idx", schema=schema)


def test_class_names_go_with_their_label_file(tmp_path, written):
    for path in (tmp_path, *written):
        assert fm.open(path).schema["label"].classes == tuple("abcdefg")
    fm.write_idx(tmp_path / "other", LABELS)
    assert fm.open(written[0], labels=tmp_path / "other").schema["label"].classes is None
    fm.write_idx(written[1], LABELS + 1, overwrite=True)
    with pytest.warns(FeedmillWarning, match="ignored"):
        assert fm.open(written[0]).schema["label"].classes is None


def test_a_lost_label_file_is_missed(tmp_path, written):
    os.remove(written[1])
    with pytest.raises(fm.FormatError, match="missing"):
        fm.open(tmp_path)


def test_a_sidecar_with_another_shape_is_refused(tmp_path, written):
    path = tmp_path / "train-idx.feedmill.json"
    content = json.loads(path.read_text())
    content["columns"]["image"]["shape"] = [5, 5]
    path.write_text(json.dumps(content))
    with pytest.raises(fm.FormatError, match="do not describe"):
        fm.open(tmp_path)


def test_verify_finds_a_changed_pixel(tmp_path, written):
    assert fm.verify(tmp_path).records == 50
    with open(written[0], "r+b") as file:
        file.seek(400)
        file.write(bytes([IMAGES.flat[384] ^ 1]))
    assert "checksum" in str(fm.verify(tmp_path).problems[0])
