"""Copying ahead, on a pretended GPU whose copies happen as late as they may."""

import threading
import time

import numpy as np
import pytest

from feedmill.pipeline.devices import copied_ahead


class LazyDevice:
    """A copy reads its pinned memory only when somebody waits for it, so reuse shows."""

    def __init__(self):
        self.copies, self.done, self.pinned_sizes, self.handed_over = [], 0, [], []
        self.lock = threading.Lock()

    def pinned(self, size):
        self.pinned_sizes.append(size)
        return np.zeros(size, np.uint8)

    def start_copy(self, pinned, like):
        self.copies.append((pinned.view(like.dtype).reshape(like.shape), np.full_like(like, -1)))
        return self.copies[-1][1]

    def mark(self):
        return len(self.copies)

    def wait(self, event):
        with self.lock:
            for source, target in self.copies[self.done : event]:
                target[...] = source
            self.done = max(self.done, event)

    def hand_over(self, event, tensors):
        self.wait(event)
        self.handed_over += map(id, tensors)


def convert(batch, send):
    return {name: send(column) for name, column in batch.items()}


def batches(count, made, fails=False):
    rng = np.random.default_rng(0)
    for number in range(count):
        shapes = {"a": (rng.integers(0, 900), 3), "b": (5,)}
        made.append({"a": rng.random(shapes["a"]), "b": rng.integers(0, 99, 5, np.int8)})
        yield number, made[-1]
    if fails:
        raise KeyError("broken")


def test_no_buffer_is_reused_before_its_copy_and_batches_are_the_callers():
    device, made, kept = LazyDevice(), [], []
    for number, batch in copied_ahead(batches(40, made), device, convert):
        assert all(np.array_equal(batch[name], made[number][name]) for name in "ab")
        assert device.handed_over[-2:] == [id(batch["a"]), id(batch["b"])]
        kept.append(batch)
        while len(made) < min(40, number + 3):  # The next ones come without being asked for.
            time.sleep(0.001)
        assert len(made) <= number + 3
    assert all(np.array_equal(a["a"], b["a"]) for a, b in zip(kept, made, strict=True))
    assert len(device.pinned_sizes) < 10


def test_an_error_comes_after_the_batches_before_it():
    numbers = []
    with pytest.raises(KeyError, match="broken"):
        for number, _ in copied_ahead(batches(3, [], fails=True), LazyDevice(), convert):
            numbers.append(number)
    assert numbers == [0, 1, 2]


def test_leaving_early_ends_the_copies_and_the_thread():
    device, before, source = LazyDevice(), threading.active_count(), batches(40, [])
    for _ in copied_ahead(source, device, convert):
        break
    assert (device.done, threading.active_count()) == (len(device.copies), before)
    assert next(source, None) is None
