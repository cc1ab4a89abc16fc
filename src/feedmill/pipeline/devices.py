"""Copying batches to a GPU while the model works. The GPU itself is behind `Device`."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator
from typing import Any, Protocol, TypeVar

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.fitting import field_of
from feedmill.core.plan import Plan
from feedmill.core.steps import Draw, Transform
from feedmill.kernels.codes import Array
from feedmill.pipeline.transforms.base import BuiltIn
from feedmill.pipeline.workers import in_background

Tag = TypeVar("Tag")

_BATCHES_AHEAD = 2
_ALIGNMENT = 256


@dataclasses.dataclass(frozen=True)
class LateNormalize(Transform):
    """Leaves an array of uint8 for the device to normalize, so that a quarter as much is copied.

    Anything else is normalized here. That gives float32, so the type tells which has happened.
    """

    normalize: Any
    is_row_wise = True
    name = "normalize"

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        column = batch.get(self.normalize.column)
        if isinstance(column, np.ndarray) and column.dtype == np.uint8:
            self.normalize.output_field(field_of(column))  # Refuses what it would have refused.
            return batch
        normalized: Batch = self.normalize.apply(batch, draw)
        return normalized

    def output_schema(self, schema: Callable[[], Schema]) -> None:
        return None


def with_late_normalize(plan: Plan) -> Plan:
    """The plan with a `LateNormalize` in place of a `normalize` at its end."""
    steps = plan.requested_steps
    if steps and isinstance(steps[-1], BuiltIn) and steps[-1].name == "normalize":
        return Plan(plan.source, [*steps[:-1], LateNormalize(steps[-1])])
    return plan


class Device(Protocol):
    def pinned(self, size: int) -> Any:
        """So many bytes of pinned memory, which can be sliced and which `np.asarray` can view."""

    def start_copy(self, pinned: Any, like: Array) -> Any:
        """A new tensor of this array's type and shape. The copy stream will fill it."""

    def mark(self) -> Any:
        """An event that comes when all copies started so far have ended."""

    def wait(self, event: Any) -> None:
        """Block this thread until an event has come."""

    def hand_over(self, event: Any, tensors: list[Any]) -> None:
        """Have the caller's stream wait for an event, and keep these tensors' memory for it."""


class _Staging:
    """Pinned memory for one batch at a time."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory: Any = None
        self._used = 0
        self.event: Any = None
        self._outgrown: list[Any] = []
        self.tensors: list[Any] = []

    def wait(self) -> None:
        """Wait until the copies out of it have ended, so that it may be filled again."""
        if self.event is not None:
            self._device.wait(self.event)
        self._used, self._outgrown = 0, []

    def send(self, array: Array) -> Any:
        start = -(-self._used // _ALIGNMENT) * _ALIGNMENT
        self._used = start + array.nbytes
        if self._memory is None or self._used > len(self._memory):
            self._outgrown.append(self._memory)
            # Pinning is slow, so it grows in powers of two, as PyTorch would round it anyway.
            self._memory = self._device.pinned(1 << max(0, self._used - 1).bit_length())
        pinned = self._memory[start : self._used]
        np.copyto(np.asarray(pinned).view(array.dtype).reshape(array.shape), array)
        self.tensors.append(self._device.start_copy(pinned, array))
        return self.tensors[-1]


def copied_ahead(
    batches: Generator[tuple[Tag, Batch]],
    device: Device,
    convert: Callable[[Batch, Callable[[Array], Any]], Batch],
) -> Generator[tuple[Tag, Batch]]:
    """Each batch as `convert(batch, send)` makes it, where `send` puts an array on the device."""

    def started() -> Generator[tuple[Tag, Batch, Any, list[Any]]]:
        # One is filled while the other is being copied from.
        filling, copying = _Staging(device), _Staging(device)
        with contextlib.closing(batches):
            try:
                for tag, batch in batches:
                    filling.wait()
                    batch = convert(batch, filling.send)
                    filling.event, tensors, filling.tensors = device.mark(), filling.tensors, []
                    yield tag, batch, filling.event, tensors
                    filling, copying = copying, filling
            finally:
                device.wait(device.mark())  # The pinned memory is about to be freed.

    with in_background(started(), _BATCHES_AHEAD) as ready:
        for tag, batch, event, tensors in ready:
            device.hand_over(event, tensors)
            yield tag, batch
