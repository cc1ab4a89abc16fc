"""`Loader` for Keras 3: a dataset for `fit`, `evaluate` and `predict`, on any back end.

Keras asks a dataset for batches by number, and `fit` shuffles the numbers in a way that a resumed
run does not repeat. Reading ahead and resuming both need the loader's own order, so while Keras
makes a pass it gets the next batch whatever number it names. What Keras does tells where we are:

- Each `fit`, `evaluate` or `predict` begins by reading `workers`.
- The first two may then try a few batches, and call `on_epoch_end` before the real work.
- A pass begins by reading `num_batches`, after `on_epoch_begin`. With `steps_per_epoch` it goes on
  through several of Keras's epochs.
"""

import dataclasses
import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedmill.core.columns import Batch, holds_arrays
from feedmill.core.dataset import Dataset
from feedmill.core.values import checked_count
from feedmill.errors import SchemaError
from feedmill.pipeline import loader
from feedmill.pipeline.tasks import VALID

try:
    import keras
except ModuleNotFoundError as error:
    error.add_note(
        "feedmill.keras needs Keras 3 and a back end: pip install keras tensorflow, or "
        "pip install keras torch and set KERAS_BACKEND=torch"
    )
    raise

__all__ = ["Loader"]

_Columns: TypeAlias = str | Sequence[str] | Mapping[str, str]


@dataclasses.dataclass
class _Pass:
    epoch: int
    is_trial: bool  # It does not use the epoch up.
    asked: set[int] = dataclasses.field(default_factory=set)


class Loader(keras.utils.PyDataset):  # type: ignore[misc]
    """Batches of a dataset as `(x, y)`, or `(x, y, sample_weight)`, for a Keras model.

    `x` and `y` each name a column. For a model with several inputs or outputs they are a list of
    columns, or a dict from the model's names to columns. The other arguments are those of
    `feedmill.Loader`. Keras does not pass `initial_epoch` on, so call `set_epoch` with it.
    """

    def __init__(
        self,
        dataset: Dataset | Sequence[Dataset],
        batch_size: int,
        *,
        x: _Columns,
        y: _Columns | None = None,
        sample_weight: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if y is None and sample_weight is not None:
            raise ValueError("sample_weight weighs the targets, so name their column with y=")
        self._loader = loader.Loader(dataset, batch_size, **options)
        self._x, self._y, self._sample_weight = x, y, sample_weight
        self._epoch = 0
        self._batches: Iterator[Batch] = iter(())
        self._next: tuple[int, int] | None = None  # The epoch and step that `_batches` stands at.
        self._pass: _Pass | None = None
        self._is_in_epoch = self._is_starting = self._was_interrupted = False
        self._lock = threading.Lock()  # TensorFlow reads on a thread of its own.

    def __len__(self) -> int:
        return len(self._loader)

    @property
    def epoch(self) -> int:
        """The epoch under way or, between passes, the one that comes next."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch."""
        self._epoch = checked_count("epoch", epoch, 0)

    def stats(self) -> dict[str, Any]:
        """Where the time has gone, as `feedmill.Loader.stats` tells it."""
        return self._loader.stats()

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        epoch = self._epoch
        for step in range(len(self)):
            with self._lock:
                batch = self._batch(epoch, step)
            yield batch
        self._finish(epoch)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """That batch of the current epoch or, while Keras makes a pass, the next one."""
        index = range(len(self))[operator.index(index)]
        with self._lock:
            current = self._pass
            if self._was_interrupted if current is None else index in current.asked:
                raise RuntimeError(
                    "this Loader was read from elsewhere in the middle of a pass, so rows would be "
                    "lost. Make another Loader for that."
                )
            if current is None:
                return self._batch(self._epoch, index)
            batch = self._batch(current.epoch, len(current.asked))
            current.asked.add(index)
            if len(current.asked) == len(self):
                self._pass = None
                if not current.is_trial:
                    self._finish(current.epoch)
            return batch

    def _finish(self, epoch: int) -> None:
        if self._epoch == epoch:
            self._epoch += 1

    @property
    def workers(self) -> int:
        """For Keras, whose own workers would take the batches out of order."""
        layout = keras.distribution.distribution()
        if getattr(layout, "auto_shard_dataset", False) and layout.num_data_shards > 1:
            raise ValueError(
                "Keras cannot share this Loader among processes. Set auto_shard_dataset=False on "
                "the distribution, and give the Loader rank= and world_size=."
            )
        with self._lock:
            if not self._is_starting:  # Keras may ask twice.
                self._was_interrupted = self._is_in_epoch and self._pass is not None
            self._pass, self._is_in_epoch, self._is_starting = None, False, True
        return 1

    @property
    def use_multiprocessing(self) -> bool:
        """For Keras. The loader has its own `processes`."""
        return False

    @property
    def num_batches(self) -> int:
        """For Keras, which begins a pass with it. Use `len(loader)`."""
        with self._lock:
            if self._is_in_epoch:
                self._pass = _Pass(self._epoch, is_trial=self._is_starting)
        return len(self)

    def on_epoch_begin(self) -> None:
        """For Keras to call."""
        self._is_in_epoch = True

    def on_epoch_end(self) -> None:
        """For Keras to call. It is a whole pass, and not this, that leads to the next epoch."""
        with self._lock:
            if self._pass and not self._pass.asked:
                self._pass = None
            self._is_in_epoch = self._is_starting = False

    def _batch(self, epoch: int, step: int) -> tuple[Any, ...]:
        if self._next != (epoch, step):
            self._loader.set_epoch(epoch, step=step)
            self._batches = iter(self._loader)
        self._next = None  # After an error the batches have ended.
        batch = next(self._batches)
        if step + 1 < len(self):
            self._next = epoch, step + 1
        else:
            self._batches = iter(())  # Ends the threads.
        return self._arranged(batch)

    def _arranged(self, batch: Batch) -> tuple[Any, ...]:
        x = _picked(batch, self._x)
        if self._y is None:
            return (x,)
        y = _picked(batch, self._y)
        names = [name for name in (self._sample_weight, VALID in batch and VALID) if name]
        if not names:
            return x, y
        return x, y, np.prod([_array(batch, name) for name in names], axis=0, dtype=np.float32)


def _picked(batch: Batch, columns: _Columns) -> Any:
    if isinstance(columns, str):
        return _array(batch, columns)
    if isinstance(columns, Mapping):
        return {key: _array(batch, name) for key, name in columns.items()}
    return tuple(_array(batch, name) for name in columns)


def _array(batch: Batch, name: str) -> Any:
    if name not in batch:
        raise SchemaError(f"there is no column {name!r}; the columns are {list(batch)}.")
    column = batch[name]
    if not isinstance(column, np.ndarray) or holds_arrays(column):
        raise SchemaError(
            f"the rows of {name!r} differ in size, and Keras takes only arrays. Map the dataset "
            "with feedmill.transforms.pad or resize."
        )
    if column.dtype != object:
        return column
    if keras.backend.backend() != "tensorflow":
        raise SchemaError(
            f"{name!r} holds text, which Keras takes only on TensorFlow. Turn it into numbers in "
            "a map, such as feedmill.transforms.encode_classes."
        )
    return keras.ops.convert_to_tensor(column, "string")
