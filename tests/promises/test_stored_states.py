"""A loader state that a release saved gives the rest of its epoch. Never rewrite `stored/`.

The files in `stored/v1-states` hold made-up rows. Those with a sidecar were written by commit
5005d5a and the others by NumPy, Pillow, pickle, tarfile or plain text; those under `damaged/` were
then cut or had a byte changed. That commit recorded `states.json` with the functions below: it
took two steps of epoch 1, saved the state, and restored it in a new loader for each rank. In the
"blocks" states of two ranks `window_rows` was first lowered to 16, as larger rows would have made
it, so that an epoch has many windows.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from remote_servers import FileServer

import feedmill as fm

STORED = Path(__file__).with_name("stored") / "v1-states"

pytestmark = pytest.mark.filterwarnings("ignore::feedmill.errors.FeedmillWarning")


def with_seeds(batch, seeds):
    return batch | {"seed": seeds}


def doubled(batch):
    return batch | {"n": batch["n"] * 2}


def jittered(batch, seeds):
    return batch | {"n": batch["n"] + (seeds % 1000).astype(np.int64)}


def numbers(start, stop):
    return fm.from_arrays(n=np.arange(start, stop))


def grown(parts):
    whole = parts[0]
    for part in parts[1:]:
        whole = fm.concat([whole, part])
    return whole


def composed(name, folder):
    """Datasets made of others."""
    plain, packed = (fm.open(f"{folder}/tfrecord/{kind}") for kind in ("plain", "gzip"))
    table = fm.open(f"{folder}/csv/packed.csv.gz", columns=["n"])
    plain, packed = plain.select_columns("n"), packed.select_columns("n")
    recipes = {
        "memory, many rows": lambda: numbers(0, 2500),
        "memory, large rows": lambda: fm.from_arrays(
            n=np.arange(24), wide=np.broadcast_to(np.arange(80_000), (24, 80_000))
        ),
        "memory, ragged and text": lambda: fm.from_arrays(
            tokens=[list(range(n % 5)) for n in range(90)], word=[f"é{n}" for n in range(90)]
        ),
        "map": lambda: packed.map(doubled).map(jittered, random=True),
        "select in order": lambda: packed.select(range(3, 50, 2)),
        "select out of order": lambda: packed.select(range(50, 3, -2)),
        "select twice": lambda: plain.select(range(60, 0, -1)).select(range(50, 3, -2)),
        "filter": lambda: packed.filter(lambda batch: batch["n"] % 3 > 0),
        "split": lambda: packed.split(0.25, seed=3)[0],
        "concat of one": lambda: fm.concat([packed]),
        "concat, same steps": lambda: fm.concat([plain, packed]),
        "concat, same maps": lambda: fm.concat([packed.map(doubled), plain.map(doubled)]),
        "concat, same random maps": lambda: fm.concat(
            [ds.map(jittered, random=True) for ds in (packed, packed)]
        ),
        "concat, differing steps": lambda: fm.concat([packed.map(doubled), table, numbers(0, 9)]),
        "concat, differing random maps": lambda: fm.concat(
            [packed.map(jittered, random=True).map(jittered, random=True), plain, table]
        ),
        "concat, differing columns": lambda: fm.concat(
            [fm.open(f"{folder}/tfrecord/gzip"), numbers(0, 9)]
        ),
        "concat, nested to the left": lambda: grown([numbers(n, 2 * n + 3) for n in range(8)]),
        "concat, nested both ways": lambda: fm.concat(
            [fm.concat([packed, plain]), fm.concat([plain, fm.concat([packed, packed])])]
        ),
        "concat, nested with differing steps": lambda: grown(
            [packed, table.map(jittered, random=True), numbers(0, 0), plain.map(doubled), table]
        ),
        "concat of two with differing steps": lambda: fm.concat(
            [fm.concat([packed, table]), fm.concat([table.map(jittered, random=True), packed])]
        ),
        "concat of one with differing steps, twice": lambda: fm.concat(
            [fm.concat([packed, table.map(jittered, random=True)])] * 2
        ),
        "concat of selections": lambda: fm.concat(
            [packed.select(range(0, 50, 2)), packed.select(range(40, 10, -1))]
        ),
        "select of concat": lambda: fm.concat([packed, plain]).select(range(1, 100, 3)),
        "select and map between concats": lambda: fm.concat(
            [
                fm.concat([packed, table.map(jittered, random=True)])
                .select(range(1, 80, 2))
                .map(jittered, random=True),
                fm.concat([table, plain]).select(range(70, 1, -3)),
            ]
        ),
    }
    return recipes[name]()


def dataset(case, folder):
    if "composed" in case:
        return composed(case["composed"], folder)
    return fm.open(f"{folder}/{case['path']}", **case.get("options", {}))


def loader(ds, shuffle, rank, ranks):
    seeded = ds.map(with_seeds, random=True)
    size = max(2, len(ds) // 7)
    return fm.Loader(seeded, size, shuffle=shuffle, seed=9, rank=rank, world_size=ranks, workers=0)


def summary(batches):
    """The number of batches, and a digest of their names and values."""
    digest, count = hashlib.sha256(), 0
    for batch in batches:
        count += 1
        for name, column in batch.items():
            is_numbers = isinstance(column, np.ndarray) and column.dtype != object
            values = (
                column.astype("<f8").tobytes() if is_numbers else repr(column.tolist()).encode()
            )
            digest.update(name.encode() + values)
    return f"{count} {digest.hexdigest()[:12]}"


def rest_of_epoch(ds, shuffle, state):
    ranks = state["world_size"]
    loaders = [loader(ds, shuffle, rank, ranks) for rank in range(ranks)]
    for one in loaders:
        one.load_state_dict(state)
    return [summary(one) for one in loaders]


@pytest.fixture(scope="module")
def server():
    with FileServer(STORED) as running:
        yield running


CASES = json.loads((STORED / "states.json").read_text("utf-8"))


@pytest.mark.parametrize("name", CASES)
def test_a_released_state_gives_the_rest_of_its_epoch(name, server):
    case = CASES[name]
    ds = dataset(case, server.url if case.get("over_http") else STORED)
    assert summary([ds[:]]) == case["rows"]
    for run in case["runs"]:
        assert rest_of_epoch(ds, run["shuffle"], run["state"]) == run["rest"], run
