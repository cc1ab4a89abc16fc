"""What the paths of files say: captures, the path column, copies, and files that are unrelated."""

import gzip
import zipfile

import numpy as np
import pytest

import feedmill as fm
from feedmill.errors import FeedmillWarning


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("suffix", ["npz", "csv", "tfrecord", "csv.gz"])
def test_a_pattern_gives_each_file_its_label_and_split(tmp_path, suffix):
    sizes = {"train/dog_2020": 3, "train/cat_2021": 2, "train/eel_2021": 0, "held/dog_2022": 1}
    for name, rows in sizes.items():
        fm.write({"n": np.arange(rows)}, tmp_path / f"{name}.{suffix}")
    put(tmp_path / "notes.csv", b"a,b\n1,2\n")
    pattern = f"{{split}}/{{label}}_{{year}}.{suffix}"
    assert fm.splits(tmp_path, pattern=pattern) == ["train", "held"]
    train = fm.open(tmp_path, pattern=pattern, split="train")
    assert train.schema["label"].classes == ("cat", "dog", "eel")
    batches = [{name: c.tolist() for name, c in batch.items()} for batch in fm.Loader(train, 9)]
    assert batches == [
        {"n": [0, 1, 0, 1, 2], "label": [0, 0, 1, 1, 1], "year": [2021] * 2 + [2020] * 3}
    ]
    held = fm.open(tmp_path, pattern=pattern, split="held", columns=["path", "label"])
    assert held[0] == {"path": f"held/dog_2022.{suffix}", "label": 1}


@pytest.mark.parametrize("is_zipped", [False, True])
def test_an_array_for_each_class(tmp_path, is_zipped):
    folder = place = tmp_path / "draw"
    folder.mkdir()
    for value, name in enumerate(["ant", "hot dog", "train"]):
        np.save(folder / f"bitmap_{name}.npy", np.full((value + 1, 784), value, np.uint8))
    if is_zipped:
        with zipfile.ZipFile(place := tmp_path / "draw.zip", "w") as archive:
            for path in folder.iterdir():
                archive.write(path, f"draw/{path.name}")
    dataset = fm.open(place, pattern="bitmap_{label}.npy")
    assert dataset.schema["label"].classes == ("ant", "hot dog", "train")
    assert dataset["label"].tolist() == dataset["bitmap"][:, 0].tolist() == [0, 1, 1, 2, 2, 2]
    with pytest.raises(ValueError, match="fits none"):
        fm.open(place, pattern="sketch_{label}.npy")


def test_captures_follow_the_rows_that_skipping_keeps(tmp_path):
    for name in "ab":
        fm.write({"n": np.arange(4)}, tmp_path / f"{name}.tfrecord")
    damaged = bytearray((tmp_path / "a.tfrecord").read_bytes())
    damaged[14] ^= 1
    put(tmp_path / "a.tfrecord", damaged)
    with pytest.warns(FeedmillWarning, match="left out 1"):
        dataset = fm.open(tmp_path, pattern="{label}.tfrecord", on_error="skip")
    assert dataset["label"].tolist() == [0, 0, 0, 1, 1, 1, 1]


def test_a_column_of_the_data_is_not_covered_up(tmp_path):
    put(tmp_path / "x.csv", b"path,label\nhere,3\n")
    assert fm.open(tmp_path, columns=["path"])[0] == {"path": "here"}
    with pytest.raises(ValueError, match="'label' themselves"):
        fm.open(tmp_path, pattern="{label}.csv")


@pytest.mark.parametrize("copy", ["train/train.csv", "train (1).csv", "train.csv.gz"])
def test_a_file_that_is_there_twice_is_read_once(tmp_path, copy):
    content = b"a,b\n1,2\n3,4\n"
    put(tmp_path / "train.csv", content)
    pack = gzip.compress if copy.endswith("gz") else bytes
    put(tmp_path / copy, pack(content))
    assert fm.open(tmp_path)["a"].tolist() == [1, 3]
    put(tmp_path / copy, pack(content.replace(b"4", b"5")))
    assert sorted(fm.open(tmp_path)["b"].tolist()) == [2, 2, 4, 5]


def test_equal_shards_and_listed_files_are_all_read(tmp_path):
    paths = [put(tmp_path / f"part-{number}.csv", b"a,b\n1,2\n") for number in range(2)]
    assert len(fm.open(tmp_path)) == len(fm.open([paths[0], paths[0]])) == 2


@pytest.mark.parametrize(
    "names",
    [["digits-train", "letters-train"], ["digits/train", "letters/train"], ["red", "white"]],
)
def test_files_that_seem_unrelated_are_merged_aloud(tmp_path, names):
    paths = [put(tmp_path / f"{name}.csv", b"a,b\n%d,2\n" % i) for i, name in enumerate(names)]
    with pytest.warns(FeedmillWarning, match="may not belong together"):
        assert len(fm.open(tmp_path)) == 2
    assert len(fm.open(paths)) == len(fm.open(tmp_path / "**" / "*.csv")) == 2


@pytest.mark.parametrize(
    "names",
    [["data_1", "data_02"], ["xaa", "xab"], ["part-0-3f9a-bead", "part-7-cafe-77"], ["a/x", "b/x"]],
)
def test_the_parts_of_one_set_are_merged_without_a_word(tmp_path, names):
    for number, name in enumerate(names):
        put(tmp_path / f"{name}.csv", b"a,b\n%d,2\n" % number)
    assert len(fm.open(tmp_path)) == 2
