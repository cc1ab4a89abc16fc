"""A mixture's state, of version 2, goes on with the same rows and draws. Never rewrite `stored/`.

`v2-states.json` was recorded with the functions below: three steps were taken of epoch 1, and the
state and `rest` saved.
"""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import feedmill as fm

CASES = json.loads((Path(__file__).with_name("stored") / "v2-states.json").read_text("utf-8"))


def numbers(start, stop):
    rows = np.arange(start, stop)
    ds = fm.from_arrays(n=rows, label=rows % 7 // 3)
    return ds.map(lambda batch, seeds: batch | {"drawn": seeds % 1000}, random=True)


def from_global_generators(row):
    return row | {"drawn": int(random.random() * 1000) * 1000 + np.random.randint(1000)}


def loader(name):
    kind, shuffle = name.split(", ")
    data, options = {
        "list": ([numbers(0, 40), numbers(100, 109), numbers(200, 203)], {"weights": [6, 3, 1]}),
        "balance": (numbers(0, 50), {"balance": "label", "steps": 6}),
        "steps": (numbers(0, 10), {"steps": 6}),
        "processes": (
            numbers(0, 10).map_rows(from_global_generators),
            {"steps": 6, "processes": True},
        ),
    }[kind]
    shuffle = {"in order": False, "shuffled": True, "blocks": "blocks"}[shuffle]
    return fm.Loader(data, 4, shuffle=shuffle, seed=9, rank=1, world_size=2, workers=1, **options)


def rest(loader):
    """What is left of this epoch, and the next."""
    batches = [*loader, *loader]
    return {name: " ".join(str(v) for b in batches for v in b[name]) for name in ("n", "drawn")}


@pytest.mark.parametrize("name", CASES)
def test_a_stored_state_gives_the_same_stream(name):
    restored = loader(name)
    restored.load_state_dict(CASES[name]["state"])
    assert restored.state_dict() == CASES[name]["state"]
    assert rest(restored) == CASES[name]["rest"]
