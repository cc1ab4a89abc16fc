"""`Loader` for PyTorch: batches of tensors, on any device, and ranks from `torch.distributed`."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from feedmill.core.columns import Batch, holds_arrays, innermost
from feedmill.core.dataset import Dataset
from feedmill.core.plan import Plan
from feedmill.core.ragged import Ragged
from feedmill.kernels.codes import Array
from feedmill.pipeline import loader
from feedmill.pipeline.devices import LateNormalize, copied_ahead, with_late_normalize
from feedmill.pipeline.frameworks import known_to_accelerate
from feedmill.pipeline.parts import Weights
from feedmill.pipeline.state import Cursor

try:
    import torch
except ModuleNotFoundError as error:
    error.add_note("feedmill.torch needs PyTorch: pip install torch")
    raise

__all__ = ["Loader"]

_Send = Callable[[Array], Any]  # Makes a tensor of an array, on the loader's device.


class Loader(loader.Loader):
    """A `feedmill.Loader` whose arrays come as tensors, which share their memory unless `device`
    moves them. A CUDA device gets them ahead of time, and runs a final `normalize` itself.

    Images of varying size come as a list of tensors, and text stays as it is. A Ragged stays one
    and gains `tensors`, its values and offsets on the device; `ragged="list"` makes it a list of
    tensors instead. `rank` and `world_size` default to those of the process group, which need not
    exist until the first batch is asked for.
    """

    def __init__(
        self,
        dataset: Dataset | Sequence[Dataset],
        batch_size: int,
        *,
        shuffle: loader.Shuffle = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str | None = None,
        workers: int | None = None,
        processes: bool = False,
        balance: str | None = None,
        weights: Weights | None = None,
        steps: int | None = None,
        device: torch.device | str | int | None = None,
        ragged: Literal["keep", "list"] = "keep",
    ) -> None:
        if ragged not in ("keep", "list"):
            raise ValueError(f"ragged must be 'keep' or 'list', not {ragged!r}")
        self._device = torch.device("cpu" if device is None else device)
        self._ragged = ragged
        self._group: tuple[int, int] | None = None
        ranks = {"rank": rank, "world_size": world_size}
        if rank is None and world_size not in (None, 1):
            ranks["rank"] = self._rank_among(world_size)
        elif rank is not None and world_size is None and (group := self._process_group()):
            ranks["world_size"] = group[1]
        super().__init__(
            dataset,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            remainder=remainder,
            workers=workers,
            processes=processes,
            balance=balance,
            weights=weights,
            steps=steps,
            **{name: value for name, value in ranks.items() if value is not None},
        )

    def _process_group(self) -> tuple[int, int] | None:
        """Its rank and size. They are remembered, for a state that is saved after its end."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._group = torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._group

    def _rank_among(self, world_size: int | None) -> int:
        group = self._process_group()
        if group is None or group[1] != world_size:
            raise ValueError(
                f"world_size is {world_size}, but there is no process group of that size to take "
                "the rank from; pass rank= too, or neither"
            )
        return group[0]

    def _ranks(self) -> tuple[int | None, int | None]:
        rank, world_size = super()._ranks()
        if world_size is None and (group := self._process_group()):
            return group[0] if rank is None else rank, group[1]
        return rank, world_size

    def _knows_ranks(self) -> bool:
        return self._ranks()[1] is not None

    if not TYPE_CHECKING:  # A checker would take every name for an attribute.

        def __getattr__(self, name):
            if name == "dataset":
                raise AttributeError(
                    "a feedmill Loader has no 'dataset', and cannot be rebuilt as a DataLoader. In "
                    "place of skip_first_batches(loader, n), call loader.set_epoch(epoch, step=n)."
                )
            return super().__getattribute__(name)

    @functools.cached_property
    def _plan(self) -> Plan:
        plan = self._order.plan
        return plan if self._device.type == "cpu" else with_late_normalize(plan)

    def _steps(self, cursor: Cursor) -> loader.Steps:
        steps, device = super()._steps(cursor), self._device
        if device.type == "cuda":
            cuda = _Cuda(device)
            steps, device = copied_ahead(steps, cuda, self._converted), cuda.device
        late = [step for step in self._plan.requested_steps if isinstance(step, LateNormalize)]
        finish = _normalizer(late[0].normalize, device) if late else None
        send = _sender(device)
        with contextlib.closing(steps), known_to_accelerate(self._order, cursor, self._batching()):
            for end, batch in steps:
                if device.type != "cuda":
                    batch = self._converted(batch, send)
                yield end, finish(batch) if finish else batch

    def _converted(self, batch: Batch, send: _Send) -> Batch:
        return {name: self._tensors(column, send) for name, column in batch.items()}

    def _tensors(self, column: Any, send: _Send) -> Any:
        if isinstance(column, Ragged):
            if self._ragged == "list":
                values, bounds = self._tensors(column.values, send), column.offsets.tolist()
                return [values[a:b] for a, b in pairwise(bounds)]
            return column if innermost(column).dtype == object else _TensorRagged(column, send)
        if isinstance(column, np.ndarray) and column.dtype != object:
            return send(column)
        return [self._tensors(item, send) for item in column] if holds_arrays(column) else column


def _sender(device: Any, **options: Any) -> _Send:
    if torch.device(device).type == "cpu":
        return torch.from_numpy  # type: ignore[no-any-return]
    return lambda array: torch.from_numpy(array).to(device, **options)


def _normalizer(step: Any, device: torch.device) -> Callable[[Batch], Batch]:
    """Does on the device what a `LateNormalize` has left undone."""
    means, stds = (
        torch.tensor(v, dtype=torch.float32, device=device) for v in (step.means, step.stds)
    )

    def normalize(batch: Batch) -> Batch:
        pixels, shape = batch[step.column], (-1,)
        if not isinstance(pixels, torch.Tensor) or pixels.dtype != torch.uint8:
            return batch
        if step.channels_first:
            pixels = pixels.movedim(-1, -3) if pixels.ndim > 3 else pixels.unsqueeze(1)
            shape = (-1, 1, 1)  # type: ignore[assignment]
        values = pixels.to(torch.float32, memory_format=torch.contiguous_format)
        return batch | {
            step.column: values.div_(255).sub_(means.view(shape)).div_(stds.view(shape))
        }

    return normalize


class _Cuda:
    """A `devices.Device`. The current device and stream belong to a thread, so each is named."""

    def __init__(self, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        self.device = torch.device("cuda", index)
        self._stream = torch.cuda.Stream(self.device)

    def _on_copy_stream(self) -> Any:
        torch.cuda.set_device(self.device)  # A new thread would make a context on device 0.
        return torch.cuda.stream(self._stream)

    def pinned(self, size: int) -> Any:
        with self._on_copy_stream():
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def start_copy(self, pinned: Any, like: Array) -> Any:
        source = pinned.view(torch.from_numpy(np.empty(0, like.dtype)).dtype).view(like.shape)
        with self._on_copy_stream():
            return source.to(self.device, non_blocking=True)

    def mark(self) -> Any:
        with self._on_copy_stream():
            return self._stream.record_event(torch.cuda.Event(blocking=True))

    def wait(self, event: Any) -> None:
        event.synchronize()

    def hand_over(self, event: Any, tensors: list[Any]) -> None:
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(event)
        for tensor in tensors:
            tensor.record_stream(stream)


class _RaggedTensors(NamedTuple):
    values: Any  # A tensor, or another of these.
    offsets: Any


class _TensorRagged(Ragged):
    """A Ragged of NumPy arrays, which torch's functions take too, with the same as `tensors`."""

    def __init__(self, rows: Ragged, send: _Send) -> None:
        self.offsets = rows.offsets.view(_TorchOperand)
        if isinstance(rows.values, Ragged):
            self.values = inner = _TensorRagged(rows.values, send)
            values = inner.tensors
        else:
            self.values = rows.values.view(_TorchOperand)
            values = send(_as_indices(rows.values))
        self.tensors: _RaggedTensors = _RaggedTensors(values, send(np.asarray(rows.offsets)))

    def to(self, device: Any, non_blocking: bool = False) -> "_TensorRagged":
        """With its `tensors` on a device. Lightning and Accelerate move whatever has this."""
        return _TensorRagged(self, _sender(device, non_blocking=non_blocking))


def _as_indices(values: Array) -> Array:
    """Tokens are often stored in types that Embedding does not take."""
    is_narrow = values.ndim == 1 and values.dtype.kind in "iu" and values.dtype.itemsize < 8
    return np.asarray(values, np.int64 if is_narrow else None)


class _TorchOperand(Array):
    """An array that becomes a tensor, beside the other operands, when a torch function gets it."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = (item for item in (*args, *kwargs.values()) if isinstance(item, torch.Tensor))
        send = _sender(next((tensor.device for tensor in tensors), "cpu"))

        def sent(item: Any) -> Any:
            if type(item) in (list, tuple):
                return type(item)(map(sent, item))
            return send(_as_indices(item)) if isinstance(item, cls) else item

        return function(*map(sent, args), **{name: sent(item) for name, item in kwargs.items()})

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        return np.asarray(array)[()]  # What NumPy computes from it is plain.

    def __repr__(self) -> str:
        return repr(np.asarray(self))
