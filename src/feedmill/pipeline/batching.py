"""How an epoch's positions are dealt out to steps and ranks. Saved states depend on it."""

from dataclasses import dataclass

import numpy as np

from feedmill.kernels.codes import Array, Ints


@dataclass(frozen=True)
class Batching:
    """Each step takes the next `stride` positions, and rank r gets the r-th batch of them."""

    batch_size: int
    rank: int
    world_size: int
    remainder: str

    @property
    def stride(self) -> int:
        return self.batch_size * self.world_size

    def steps(self, start: int, length: int) -> int:
        """How many steps it takes from position `start` to the end."""
        whole, left = divmod(max(0, length - start), self.stride)
        return whole + (left > 0 and self.remainder != "drop")

    def ends(self, start: int, count: int) -> range:
        """The position after each of `count` whole steps."""
        return range(start + self.stride, start + count * self.stride + 1, self.stride)

    def whole_steps(self, start: int, count: int) -> Ints:
        """This rank's positions in `count` steps that lie wholly inside the epoch."""
        firsts = (
            start + self.rank * self.batch_size + np.arange(count, dtype=np.int64) * self.stride
        )
        return (firsts[:, None] + np.arange(self.batch_size)).reshape(-1)

    def last_step(self, start: int, length: int) -> tuple[Ints, Array]:
        """This rank's positions in a step that the end cuts short, and which of them are its own.

        Padding repeats the step's positions from the first, so that a stream can supply it.
        """
        positions = self.whole_steps(start, 1)
        valid = positions < length
        if self.remainder == "pad":
            return start + (positions - start) % (length - start), valid
        return positions[valid], valid[valid]
