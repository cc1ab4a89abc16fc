"""What Lightning and Accelerate expect of a DataLoader. Neither of them is imported here."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator

from feedmill.errors import warn
from feedmill.pipeline.batching import Batching
from feedmill.pipeline.order import Order
from feedmill.pipeline.state import Cursor, State


@dataclasses.dataclass(frozen=True)
class Sampler:
    set_epoch: Callable[[int], None]


class Resumption:
    """Keeps a restored loader in its place while Lightning names the epochs.

    Under `max_steps`, Lightning's count gets ahead of the data. It counts an epoch that the limit
    cut short as done, and after a checkpoint from an epoch's end it runs an epoch of one batch or
    none. There the state is believed, its epoch is finished in however many passes that takes, and
    the later numbers are lowered to match.
    """

    def __init__(self, saved: State, first: Cursor) -> None:
        self._saved, self._first = saved, first
        self._named: int | None = None
        self._lead = 0
        self._is_out_of_step = False  # So the framework may end the first pass too early.

    def cursor(self, named: int, order: Order, batching: Batching) -> Cursor:
        """Where the pass begins that the framework calls epoch `named`."""
        saved, first = self._saved, self._first
        before, self._named = self._named, named
        if before is None and not first.is_in_use and named > saved.epoch:
            self._lead, self._is_out_of_step = named - first.epoch, True
            return first
        if before is None or named < before:  # Another run, with a count of its own.
            self._lead, self._is_out_of_step = 0, False
        epoch = named - self._lead
        if not first.is_in_use and epoch in (saved.epoch, first.epoch):
            return first if epoch == first.epoch else saved.cursor()
        is_left = before == named - 1 and epoch == first.epoch + 1
        if is_left and order.steps_left(first, batching):
            if self._is_out_of_step:
                self._lead += 1
                self._first = dataclasses.replace(first, is_in_use=False)
                return self._first
            if saved.position and saved.epoch == first.epoch:  # A state holds no batch size.
                warn(
                    f"epoch {first.epoch} was resumed midway and left before its end. On more "
                    "ranks or with larger batches, Lightning counts the earlier batches towards "
                    "the shorter epoch; to lose no rows, change them at an epoch's end."
                )
        return Cursor(epoch)


class _AcceleratePass:
    """What `accumulate` and `gather_for_metrics` ask about the batch that was last handed out.

    The answers are found only then, since they may take a count of the rows.
    """

    def __init__(self, order: Order, cursor: Cursor, batching: Batching) -> None:
        self._order, self._cursor, self._batching = order, cursor, batching
        self._start = cursor.position

    @property
    def end_of_dataloader(self) -> bool:
        return not self._order.steps_left(self._cursor, self._batching)

    @property
    def remainder(self) -> int:
        """How many of the gathered rows to keep, from the first; 0 keeps them all."""
        batching = self._batching
        rows = (self._cursor.position - self._start) % batching.stride
        is_padded = rows and batching.remainder == "pad"
        if is_padded and self._order.name == "blocks" and batching.world_size > 1:
            warn(
                "under shuffle='blocks' every rank pads its last batch, so gather_for_metrics "
                "cannot drop the repeated rows. Evaluate without a shuffle, or use gather() and "
                "keep the rows whose '_valid' is true."
            )
            return 0
        return rows


@contextlib.contextmanager
def known_to_accelerate(order: Order, cursor: Cursor, batching: Batching) -> Iterator[None]:
    """Make a pass the current one of an Accelerator that has the same number of ranks."""
    state = sys.modules.get("accelerate.state")
    if not (
        state
        and state.is_initialized()
        and state.PartialState().num_processes == batching.world_size
    ):
        yield
        return
    gradients, current = state.GradientState(), _AcceleratePass(order, cursor, batching)
    gradients._add_dataloader(current)
    try:
        yield
    finally:
        if gradients.initialized:  # An Accelerator can be reset while a pass is open.
            gradients._remove_dataloader(current)
