"""`datasets` opens what feedmill writes, and feedmill what `datasets` writes."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedmill as fm

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (6, 5, 7, 3), np.uint8)
COLUMNS = {
    "image": PIXELS,
    "label": np.uint8([0, 1, 1, 0, 1, 0]),
    "matrix": RANDOM.random((6, 2, 3), np.float32),
    "tokens": fm.Ragged.from_rows([np.arange(n) for n in range(6)]),
}
LABEL = {"label": fm.Field("uint8", classes=["cat", "dog"])}


@pytest.fixture
def datasets(oracle, monkeypatch):
    module = oracle("datasets")
    monkeypatch.setattr(module.config, "HF_HUB_OFFLINE", True)
    return module


def assert_same(theirs):
    assert theirs.features["label"].names == ["cat", "dog"]
    for row, found in enumerate(theirs):
        assert isinstance(found["image"], Image.Image)
        for name, column in COLUMNS.items():
            np.testing.assert_array_equal(found[name], column[row])
    assert len(theirs) == 6


@pytest.mark.parametrize("shards", [None, 2])
def test_datasets_opens_our_parquet(datasets, tmp_path, shards):
    for split in ("train", "test"):
        paths = fm.write(
            COLUMNS, tmp_path / "out", format="parquet", split=split, schema=LABEL, shards=shards
        )
    theirs = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert sorted(theirs) == ["test", "train"]
    assert_same(theirs["test"])
    content = bytearray(open(paths[0], "rb").read())  # noqa: SIM115
    content[100] ^= 1
    (tmp_path / "changed").write_bytes(content)
    with pytest.raises(OSError, match="page integrity"):
        pq.read_table(tmp_path / "changed", page_checksum_verification=True)


def test_datasets_loads_our_saved_folders(datasets, tmp_path):
    fm.write(COLUMNS, tmp_path / "one", format="arrow", schema=LABEL)
    assert_same(datasets.load_from_disk(tmp_path / "one"))
    for split in ("train", "extra"):
        fm.write(COLUMNS, tmp_path / "two", format="arrow", split=split, schema=LABEL, shards=2)
    assert_same(datasets.load_from_disk(tmp_path / "two")["extra"])
    assert list(datasets.load_from_disk(tmp_path / "two")) == fm.splits(tmp_path / "two")


def test_we_open_what_datasets_writes(datasets, tmp_path):
    label = datasets.ClassLabel(names=["cat", "dog"])
    features = datasets.Features(
        image=datasets.Image(),
        label=label,
        matrix=datasets.Array2D((2, 3), "float32"),
        tokens=datasets.List(datasets.Value("int64")),
        objects=datasets.List({"class": label}),
    )
    columns = {name: list(column) for name, column in COLUMNS.items()}
    columns |= {"image": list(map(Image.fromarray, PIXELS)), "objects": [[{"class": 1}]] * 6}
    theirs = datasets.Dataset.from_dict(columns, features)
    theirs.to_parquet(tmp_path / "a.parquet")
    datasets.DatasetDict(odd=theirs).save_to_disk(tmp_path / "saved", num_shards={"odd": 2})
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"label": 0})  # Leaves a cache.
    for dataset in (fm.open(tmp_path / "a.parquet"), fm.open(tmp_path / "saved", split="odd")):
        assert dataset.schema["label"].classes == dataset.schema["objects/class"].classes
        assert dataset.schema["label"].classes == ("cat", "dog")
        assert {n: dataset[n].tolist() for n in COLUMNS} == {
            n: c.tolist() for n, c in COLUMNS.items()
        }


@pytest.mark.parametrize("shards", [None, 2])
@pytest.mark.parametrize("name", ["train.jsonl", "train.jsonl.gz", "train.arrow"])
def test_datasets_passes_over_the_sidecar(datasets, tmp_path, name, shards):
    fm.write({"a": np.arange(6)}, tmp_path / "out" / name, shards=shards)
    theirs = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert theirs["train"].to_dict() == {"a": list(range(6))}
