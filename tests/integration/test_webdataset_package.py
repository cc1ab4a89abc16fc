"""The webdataset package reads what feedmill writes, and the other way round."""

import numpy as np
import pytest
from tar_shards import pixels

import feedmill as fm

ROWS = 25


@pytest.fixture
def decoded(oracle):
    def read(paths):
        samples = oracle("webdataset").WebDataset(list(map(str, paths)), shardshuffle=False)
        return list(samples.decode("rgb8"))

    return read


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.xz"])
def test_it_reads_ours(tmp_path, decoded, name):
    batch = {
        "image": np.stack([pixels(n) for n in range(ROWS)]),
        "label": np.arange(ROWS) - 1,
        "caption": [f"猫 {n}" for n in range(ROWS)],
        "json/score": np.arange(ROWS) / 7,
        "tokens": fm.Ragged.from_rows([range(n) for n in range(ROWS)]),
    }
    samples = decoded(fm.write(batch, tmp_path / name, shards=2))
    assert len({sample["__key__"] for sample in samples}) == len(samples) == ROWS
    for n, sample in enumerate(samples):
        assert np.array_equal(sample["png"], pixels(n))
        assert (sample["cls"], sample["caption.txt"]) == (n - 1, f"猫 {n}")
        assert sample["json"] == {"score": n / 7}
        assert sample["tokens.npy"].tolist() == list(range(n))


@pytest.mark.parametrize("image", ["jpg", "png"])
@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_we_read_its(tmp_path, oracle, decoded, image, suffix):
    pattern = str(tmp_path / f"train-%06d.{suffix}")
    with oracle("webdataset").ShardWriter(pattern, maxcount=10, verbose=0) as writer:
        for n in range(ROWS):
            sample = {"__key__": f"part/{n}", image: pixels(n, (9 + n, 8, 3)), "cls": n, "txt": "é"}
            sample |= {"json": {"tags": ["a"] * n}, "mp": {"n": n}, "pyd": {"n": n}}
            writer.write(sample | {"x.npy": np.full((2, 2), n, "f4"), "npz": {"y": np.arange(n)}})
    theirs = decoded(sorted(tmp_path.iterdir()))
    place = f"{tmp_path}/train-{{000000..000002}}.{suffix}"
    keys = fm.open(place, columns=["__key__"])["__key__"]
    assert keys.tolist() == [sample["__key__"] for sample in theirs]
    for row, sample in zip(fm.open(place), theirs, strict=True):
        assert isinstance(row.pop("pyd"), bytes)
        expected = {"image": sample[image], "label": sample["cls"], "txt": sample["txt"]}
        expected |= {"json/tags": sample["json"]["tags"], "mp/n": sample["mp"]["n"]}
        expected |= {"x.npy": sample["x.npy"], "npz/y": sample["npz"]["y"]}
        assert row.keys() == expected.keys()
        for name, value in expected.items():
            assert np.asarray(row[name]).tolist() == np.asarray(value).tolist(), name
