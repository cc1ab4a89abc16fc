"""The shuffled order, the row seeds and the saved state. Checkpoints depend on these values."""

import hashlib
import itertools
import json
from collections import Counter

import numpy as np
import pytest

import feedmill as fm
from feedmill.pipeline.order import shuffled

pytestmark = pytest.mark.usefixtures("each_kernel_set")
LENGTHS = sorted({0, 5, 1000} | {2**bits + d for bits in range(14) for d in (-1, 0, 1)})
G, WORD = 0x9E3779B97F4A7C15, 2**64


def order(length, seed=0, epoch=0):
    return shuffled(np.arange(length), length, seed, epoch)


# The next three functions follow docs/stored-formats.md, and share no code with feedmill.
def documented_mix(x):
    x %= WORD
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB % WORD
    return x ^ (x >> 31)


def documented_hash(*words):
    h = 0
    for word in words:
        h = documented_mix((h ^ word) + G)
    return h


def documented_row(position, length, seed, epoch):
    k = {i: documented_mix(documented_hash(1, seed, epoch) + i * G) for i in range(1, 13)}
    bits = next(bits for bits in itertools.count(6) if 2**bits >= length)
    lows = 2 ** (bits // 2)
    value = position
    while True:
        high, low = divmod(value, lows)
        for i in range(1, 12, 2):
            high = (high + documented_mix(low ^ k[i])) % (2**bits // lows)
            low = (low + documented_mix(high ^ k[i + 1])) % lows
        value = high * lows + low
        if value < length:
            return value


def chi_square_is_plausible(counts):
    """Within five standard deviations of what equal chances give, on either side."""
    counts = np.asarray(counts, float).reshape(-1)
    statistic, freedom = ((counts - counts.mean()) ** 2).sum() / counts.mean(), len(counts) - 1
    return abs(statistic - freedom) < 5 * (2 * freedom) ** 0.5


def test_it_is_a_permutation_for_every_length():
    for length in [*range(70), *LENGTHS]:
        assert np.array_equal(np.sort(order(length, seed=length)), np.arange(length)), length


@pytest.mark.parametrize("length", [1, 5, 64, 65, 129, 60_000, 2**32, 2**32 + 1, 2**63 - 1])
def test_it_is_what_the_documentation_says(length):
    positions = sorted({min(p, length - 1) for p in (*range(20), length // 2, length)})
    for seed, epoch in [(0, 0), (1, 0), (0, 1), (2**64 - 1, 2**63 - 1)]:
        expected = [documented_row(p, length, seed, epoch) for p in positions]
        assert shuffled(np.array(positions), length, seed, epoch).tolist() == expected


def test_pinned_orders():
    assert order(10).tolist() == [2, 9, 7, 5, 6, 4, 1, 3, 0, 8]
    assert order(10, seed=1).tolist() == [2, 8, 7, 4, 6, 3, 0, 1, 9, 5]
    assert order(10, epoch=1).tolist() == [0, 3, 1, 7, 8, 2, 5, 6, 9, 4]
    assert order(60_000, 42, 7)[:5].tolist() == [16082, 1671, 55709, 6993, 15018]
    digest = hashlib.sha256(order(60_000, 42, 7).astype("<i8").tobytes()).hexdigest()
    assert digest == "d9150dfe6f8af2f1a2f0cf91fd8b8b256b6560c1c85b2fd97ab8117d56866602"
    assert shuffled(np.array([0, 10**12 - 1]), 10**12, 3, 2).tolist() == [
        570296706601,
        529120465500,
    ]


def test_the_loader_follows_it():
    loader = fm.Loader(fm.from_arrays(x=range(100)), 7, shuffle=True, seed=9)
    for epoch in range(2):
        rows = [x for batch in loader for x in batch["x"].tolist()]
        assert rows == [documented_row(p, 100, 9, epoch) for p in range(100)]


@pytest.mark.parametrize("varies", ["seed", "epoch"])
def test_five_rows_come_in_every_order_equally_often(varies):
    draws = 24_000 if fm.kernels.active() == "native" else 1200
    orders = np.array([order(5, **{varies: number}) for number in range(draws)])
    assert chi_square_is_plausible([np.bincount(column, minlength=5) for column in orders.T])
    counts = Counter(map(tuple, orders.tolist()))
    assert chi_square_is_plausible([counts[p] for p in itertools.permutations(range(5))])


def test_a_class_sorted_file_gives_mixed_batches_from_the_first_step():
    labels = np.arange(51_200) // 5120
    loader = fm.Loader(fm.from_arrays(label=labels), 256, shuffle=True)
    counts = np.array([np.bincount(batch["label"], minlength=10) for batch in loader])
    assert counts[0].min() >= 10
    # The margins are fixed, which takes a tenth of the degrees of freedom.
    assert 0.75 < ((counts - 25.6) ** 2 / 25.6).mean() < 1.05


def test_neighbouring_positions_hold_unrelated_rows():
    rows = order(2**16)
    for lag in (1, 2, 256):
        assert chi_square_is_plausible(
            np.bincount(rows[:-lag] // 4096 * 16 + rows[lag:] // 4096, minlength=256)
        )
        assert chi_square_is_plausible(np.bincount((rows[lag:] - rows[:-lag]) % 256))


def test_seeds_and_epochs_give_unrelated_orders():
    orders = [order(10_000, *pair) for pair in itertools.product(range(3), repeat=2)]
    for a, b in itertools.combinations([np.arange(10_000), *orders], 2):
        assert (a == b).sum() < 10
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.05


def seeds_of(seed, epoch):
    ds = fm.from_arrays(x=range(3))
    ds = ds.map(lambda batch, seeds: {"a": seeds}, random=True).map(lambda batch: batch)
    ds = ds.map(lambda batch, seeds: batch | {"b": seeds}, random=True)
    loader = fm.Loader(ds, 3, seed=seed)
    loader.set_epoch(epoch)
    return [column.tolist() for column in next(iter(loader)).values()]


@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (5, 3), (2**64 - 1, 1)])
def test_row_seeds_are_what_the_documentation_says(seed, epoch):
    keys = [documented_hash(2, seed, epoch, m) for m in range(2)]
    expected = [[documented_mix(key + (row + 1) * G) for row in range(3)] for key in keys]
    assert seeds_of(seed, epoch) == expected


def test_pinned_row_seeds():
    assert seeds_of(5, 3) == [
        [1249282567366194933, 9559932978081046488, 8167876589698449258],
        [4428768110986194440, 26812512292222458, 7716802890221310411],
    ]


SAVED = """{"version": 1, "order": "shuffled", "seed": 7, "epoch": 2, "position": 12,
"world_size": 1, "fingerprint": "003b8afded8306c732ef7a29c914a83e"}"""


def test_a_pinned_state_is_still_written_and_read():
    ds = fm.from_arrays(x=np.arange(20, dtype=np.int64), name=list("abcdefghijklmnopqrst"))
    ds = ds.select(range(1, 19))
    loader = fm.Loader(ds, 4, shuffle=True, seed=7)
    loader.set_epoch(2)
    list(itertools.islice(loader, 3))
    assert loader.state_dict() == json.loads(SAVED)

    restored = fm.Loader(ds, 4, shuffle=True, seed=7)
    restored.load_state_dict(json.loads(SAVED))
    assert [batch["x"].tolist() for batch in restored] == [[9, 16, 8, 17], [5, 11]]
