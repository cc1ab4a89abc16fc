"""The kernel that sorts paths."""

import random

import numpy as np
import pytest

from feedmill.storage.names import natural_key


@pytest.mark.parametrize("seed", range(5))
def test_the_order_is_that_of_the_natural_keys(run, seed):
    rng = random.Random(seed)
    pieces = [*"000119aZ-_./\x01é猫\udcff\U0001f600", "10", "9" * 70, "0" * 63]
    paths = ["".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(seed * 200)]
    order = np.empty(len(paths), np.int64)
    run.order_paths("\0".join([*paths, ""]).encode(errors="surrogatepass"), order)
    assert order.tolist() == sorted(range(len(paths)), key=lambda i: natural_key(paths[i]))


@pytest.mark.parametrize("paths", [b"a\0", b"a\0b\0c\0", b"a\0b\0c"])
def test_an_order_of_another_length_is_refused(run, paths):
    with pytest.raises(ValueError, match="do not fit"):
        run.order_paths(paths, np.empty(2, np.int64))
