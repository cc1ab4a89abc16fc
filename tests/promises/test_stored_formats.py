"""What users stored with a release opens whole in every later one. Never rewrite `stored/`."""

import json
from pathlib import Path

import numpy as np
import pytest

import feedmill as fm

STORED = Path(__file__).with_name("stored") / "v1"
CLASSES = ("cat", "a/b", "猫")


def pictures(side=(4, 5)):
    pixels = (np.arange(6 * np.prod(side)) * 7 % 256).astype(np.uint8).reshape(6, *side)
    return {"image": pixels, "label": np.array([2, 0, 1, 1, 0, 2])}


def table():
    return pictures() | {
        "big": np.arange(6, dtype=np.uint64) + np.uint64(2**63),
        "exact": np.arange(6) / 3,
        "name": np.array(list("abcdéf"), object),
        "tokens": fm.Ragged.from_rows([range(n) for n in range(6)]),
        "steps": fm.Ragged.from_rows([[[n], [], [1, 2]] for n in range(6)]),
    }


DATA = {
    "tfrecord/a.tfrecord": table(),
    "idx": pictures(),
    "cifar": {name: column[:1] for name, column in pictures((32, 32, 3)).items()},
    "images": pictures(),
    "csv/a.csv": pictures(),
    "numpy/a.npz": pictures(),
    "webdataset/a.tar.gz": table(),
}


@pytest.mark.parametrize("name", DATA)
def test_data_with_its_sidecar(name):
    ds = fm.open(STORED / name)
    assert {n: c.tolist() for n, c in ds[:].items()} == {
        n: c.tolist() for n, c in DATA[name].items()
    }
    assert ds.schema["label"].classes == CLASSES
    assert fm.verify(STORED / name).ok


def with_seeds(batch, seeds):
    return batch | {"seed": seeds}


def loader(name, shuffle):
    ds = fm.from_arrays(table()) if name == "memory" else fm.open(STORED / name)
    return fm.Loader(ds.map(with_seeds, random=True), 1, shuffle=shuffle, seed=9)


def rest_of(loader):
    return [[int(b["image"].flat[0]), int(b["seed"][0])] for _ in range(2) for b in loader]


@pytest.mark.parametrize("case", json.loads((STORED / "loader_states.json").read_text()))
def test_loader_state(case):
    restored = loader(case["data"], case["shuffle"])
    restored.load_state_dict(case["state"])
    assert rest_of(restored) == case["rest"]
