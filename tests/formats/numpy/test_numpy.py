import os
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedmill as fm
from feedmill import Field, Ragged
from feedmill.core.columns import are_equal
from feedmill.errors import FeedmillWarning
from feedmill.formats import shard

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 4), np.uint8)
LABELS = np.array([2, 0, 1, 1, 0, 2], np.uint8)


@pytest.mark.parametrize("container", ["npy", "npz", "deflated", "large"])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=">f4").reshape(4, 3),
        np.asfortranarray(np.arange(24).reshape(4, 3, 2)),
        np.array([True, False, True, True]),
        np.array(["a", "猫猫", "", "b"]),
        np.array([b"a", b"bc", b"", b"d"]),
        np.empty((4, 0)),
    ],
    ids=lambda array: str(array.dtype),
)
def test_arrays_that_numpy_saved(tmp_path, monkeypatch, array, container):
    path = tmp_path / ("a.npy" if container == "npy" else "b.npz")
    if container == "npy":
        np.save(path, array)
    else:
        (np.savez if container == "npz" else np.savez_compressed)(path, a=array)
    if container == "large":
        monkeypatch.setattr(shard, "HELD_BYTES", 0)
    data = pickle.loads(pickle.dumps(fm.open(path)))
    column = data[[3, 0, 1, 3]]["a"]
    assert column.tolist() == array[[3, 0, 1, 3]].tolist()
    assert column.dtype.isnative and column.flags.writeable and column.flags.c_contiguous


def test_the_mnist_file_of_keras(real_data, tmp_path):
    mnist = fm.open(real_data / "mnist", split="test")[:]
    x, y = mnist["image"], mnist["label"].astype("u1")
    np.savez(tmp_path / "mnist.npz", x_test=x[:9], x_train=x, y_train=y, y_test=y[:9])
    assert fm.splits(tmp_path / "mnist.npz") == ["train", "test"]
    train = fm.open(tmp_path / "mnist.npz", split="train")[:]
    assert list(train) == ["image", "label"]
    assert all(are_equal(train[name], mnist[name]) for name in mnist)
    assert len(fm.open(tmp_path / "mnist.npz", split="t10k")) == 9
    with pytest.raises(ValueError, match="split="):
        fm.open(tmp_path / "mnist.npz")


@pytest.mark.parametrize("kind", ["medmnist", "kmnist", "files", "parts"])
def test_other_ways_to_name_images_and_labels(tmp_path, kind):
    for split, rows in {"train": slice(4), "val": slice(4, 6)}.items():
        x, y = IMAGES[rows], LABELS[rows]
        if kind == "kmnist":
            np.savez(tmp_path / f"k49-{split}-imgs.npz", x)
            np.savez(tmp_path / f"k49-{split}-labels.npz", y)
        elif kind == "medmnist":
            np.savez(tmp_path / split, **{f"{split}_images": x, f"{split}_labels": y[:, None]})
        else:
            np.save(tmp_path / f"y_{split}", y)
            for end, part in ({"": x} if kind == "files" else {"-9": x[:1], "-10": x[1:]}).items():
                np.save(tmp_path / f"X_{split}{end}", part)
    batch = fm.open(tmp_path, split="validation")[:]
    assert_array_equal(batch["image"], IMAGES[4:], strict=True)
    assert_array_equal(batch["label"], np.array([0, 2], "i8"), strict=True)


def test_plain_keys_are_kept_and_names_of_classes_are_read(tmp_path):
    np.savez(tmp_path / "a", x=IMAGES, label=LABELS, test_score=LABELS, classes=list("abc"), seed=3)
    with pytest.warns(FeedmillWarning, match="left out 'seed'"):
        schema = fm.open(tmp_path / "a.npz").schema
    assert list(schema) == ["x", "label", "test_score"]
    assert schema["label"].classes == ("a", "b", "c")


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "a", good=[1], bad=np.array([MakesFolder(str(tmp_path / "made"))]))
    with pytest.raises(fm.FormatError, match=r"bad\.npy: .* Python objects"):
        fm.open(tmp_path / "a.npz")
    assert fm.open(tmp_path / "a.npz", columns=["good"])["good"].tolist() == [1]
    assert not (tmp_path / "made").exists()


def test_unequal_arrays(tmp_path):
    np.savez(tmp_path / "a", a=IMAGES, b=LABELS[:2])
    with pytest.raises(fm.SchemaError, match="'a' has 6, 'b' has 2"):
        fm.open(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_a_file_cut_anywhere(tmp_path, name):
    (np.save if name == "a.npy" else np.savez)(tmp_path / name, IMAGES)
    whole = (tmp_path / name).read_bytes()
    for size in range(0, len(whole), 7):
        (tmp_path / f"{size}{name}").write_bytes(whole[:size])
        with pytest.raises(fm.FormatError):
            fm.open(tmp_path / f"{size}{name}")[:]


def test_the_rows_before_a_cut_can_be_kept(tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    np.save(tmp_path / "y.npy", LABELS)
    os.truncate(tmp_path / "x.npy", os.path.getsize(tmp_path / "x.npy") - 25)
    with pytest.warns(FeedmillWarning, match="2 of its 6 rows"):
        batch = fm.open(tmp_path, on_error="skip")[:]
    assert_array_equal(batch["image"], IMAGES[:4])
    assert_array_equal(batch["label"], LABELS[:4])


@pytest.mark.parametrize("held", [0, 1 << 30])
def test_a_changed_value_in_an_npz_is_noticed(tmp_path, monkeypatch, held):
    monkeypatch.setattr(shard, "HELD_BYTES", held)
    np.savez(tmp_path / "a", a=np.zeros(100_000, "u1"))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[90_000] = 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(fm.FormatError, match="CRC"):
        fm.open(tmp_path / "a.npz")[0]


@pytest.mark.parametrize("count", [0, 3000])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_what_is_written_comes_back(tmp_path, compression, count):
    data = fm.from_arrays(
        {
            "image": IMAGES,
            "label": LABELS,
            "x_train": ["", "a", "猫", "b\0c", "d", "longest"],
            "../odd.offsets": [[b"\0", b"a\0"]] * 6,
            "tokens": Ragged.from_rows([[1, 2], [], [3], [], [], [4, 5, 6]]),
            "steps/words": Ragged.from_rows([[[b"a"], [b"", b"bc"]], [], [], [], [], [[]]]),
        }
    ).select(np.arange(count) // 500)
    schema = {"label": Field("uint8", classes=["T-shirt/top", "b", "c"])}
    fm.write(data, tmp_path / "a.npz", schema=schema, compression=compression)
    assert sorted(os.listdir(tmp_path)) == ["a.npz", "a.npz.feedmill.json"]
    back = fm.open(tmp_path / "a.npz")
    assert list(back.schema.items()) == list((data.schema | schema).items())
    rows = np.random.default_rng(0).permutation(count)
    assert all(are_equal(column, data[rows][name]) for name, column in back[rows].items())
    with np.load(tmp_path / "a.npz") as loaded:
        assert_array_equal(loaded["image"], data["image"], strict=True)
        assert loaded["x_train"].tolist() == data["x_train"].tolist()
        assert_array_equal(loaded["tokens.offsets"], data["tokens"].offsets)
    assert fm.verify(tmp_path / "a.npz").ok


def test_a_stream_is_written_in_bounded_memory(tmp_path):
    tracemalloc.start()
    try:
        fm.write(({"a": np.full(1 << 16, n)} for n in range(200)), tmp_path / "a.npy")
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
    assert_array_equal(np.load(tmp_path / "a.npy", mmap_mode="r")[:, -1], np.arange(200))


def test_files_of_one_column_open_side_by_side(tmp_path):
    fm.write({"image": IMAGES}, tmp_path / "a.npy")
    fm.write({"label": LABELS}, tmp_path / "b.npy")
    assert fm.open(tmp_path)[3]["label"] == 1


@pytest.mark.parametrize(
    ("batch", "name", "message"),
    [
        ({"a": [1], "b": [2]}, "a.npy", r"Write an \.npz"),
        ({"a": ["x", "y\0"]}, "a.npz", "row 1: .* NUL"),
        ({"a": [IMAGES[0], IMAGES[0, :2]]}, "a.npz", "resize"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, batch, name, message):
    with pytest.raises(fm.SchemaError, match=message):
        fm.write(batch, tmp_path / name)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("widths", [(10, 10, 10), (10, 11, 12)])
def test_files_that_could_be_samples_say_so(tmp_path, widths):
    masks = [np.full((6 + row, width), row, np.int32) for row, width in enumerate(widths)]
    for number, mask in zip((3, 6, 25), masks, strict=True):
        np.save(tmp_path / f"2011_{number:06}.npy", mask)
    with pytest.raises((FeedmillWarning, fm.SchemaError), match='layout="samples"'):
        fm.open(tmp_path)
    if len(set(widths)) == 1:
        assert len(fm.open(tmp_path, layout="parts")) == 21
    dataset = fm.open(tmp_path, layout="samples", columns=["data", "path"])
    [batch] = fm.Loader(dataset, 3)
    assert all(map(np.array_equal, batch["data"], masks))
    assert np.array_equal(dataset[1]["data"], masks[1])
    assert batch["path"].tolist() == ["2011_000003.npy", "2011_000006.npy", "2011_000025.npy"]


def test_samples_in_folders_of_splits_and_classes(tmp_path):
    for number, name in enumerate(["train/dog/0", "train/cat/0", "train/cat/1", "test/dog/0"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / name, np.full((4, 4, 3), number, np.uint8))
    train, test = (fm.open(tmp_path, layout="samples", split=name) for name in ("train", "test"))
    assert train.schema == test.schema
    assert train["image"][:, 0, 0, 0].tolist() == [1, 2, 0]
    assert (train["label"].tolist(), test["label"].tolist()) == ([0, 0, 1], [1])
    (tmp_path / "train/cat/1.npy").write_bytes((tmp_path / "train/cat/1.npy").read_bytes()[:-1])
    with pytest.raises(fm.FormatError, match=r"1\.npy.*cut short"):
        fm.open(tmp_path, layout="samples", split="train")[:]
    with pytest.warns(FeedmillWarning, match="left out 1"):
        kept = fm.open(tmp_path, layout="samples", split="train", on_error="skip")
    assert kept["label"].tolist() == [0, 1]


def test_folders_of_inputs_and_masks_are_no_classes_of_samples(tmp_path):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a", np.zeros((2, 2)))
    with pytest.raises(ValueError, match="seems to be no class"):
        fm.open(tmp_path, layout="samples")


def test_an_npz_for_each_sample(tmp_path):
    for number in range(3):
        np.savez(tmp_path / f"s{number}", points=np.ones((number + 1, 3)), kind=number)
    batch = fm.open(tmp_path, layout="samples")[:]
    assert (batch["points"].lengths.tolist(), batch["kind"].tolist()) == ([1, 2, 3], [0, 1, 2])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("kinds.npy", lambda path: np.save(path, np.array([[7], [8], [9]], np.uint8))),
        ("kinds.txt", lambda path: np.savetxt(path, [7, 8, 9])),
        ("kinds.csv", lambda path: path.write_text("kind\n7\n8\n9\n")),
        ("labels-idx1-ubyte", lambda path: fm.write_idx(path, [7, 8, 9])),
    ],
)
def test_labels_from_a_second_file(tmp_path, name, save):
    np.save(tmp_path / "digits.npy", np.zeros((3, 5, 5), np.uint8))
    save(tmp_path / name)
    for labels in (tmp_path / name, name):
        dataset = fm.open(tmp_path / "digits.npy", labels=labels)
        assert dataset.schema == {"image": fm.Field("uint8", (5, 5)), "label": fm.Field("int64")}
        assert dataset["label"].tolist() == [7, 8, 9]
    assert list(fm.open(tmp_path / "digits.npy", labels=name, columns="label").schema) == ["label"]
    np.save(tmp_path / "digits.npy", np.zeros((4, 5, 5), np.uint8))
    with pytest.raises(fm.FormatError, match="3 labels, but .* 4 rows"):
        fm.open(tmp_path / "digits.npy", labels=name)
