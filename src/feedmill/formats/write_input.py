"""What `write` is given, as batches that fit one schema."""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from feedmill.codecs import images
from feedmill.core.columns import Batch, innermost
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.decoding import Decode, KeepEncoded, encoded_field
from feedmill.core.field import IMAGE_ENCODINGS, Schema, require_columns
from feedmill.core.fitting import fit_batch
from feedmill.core.plan import Plan, auto_batch_size
from feedmill.core.source import ALL_ROWS, Chunk, Cuts
from feedmill.errors import RowError
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.progress import progress

T = TypeVar("T")

REMEDY = " Describe the column with schema=."


class WriteInput(ABC):
    """The data that is given to `write`, as batches that fit `schema`.

    For a stream of rows, the schema comes from the first of them. Columns named in `encoded`
    come as PNG or JPEG bytes, since `write` was asked to keep such images as they are stored.
    """

    schema: Schema
    encoded: frozenset[str]
    may_widen = False  # Whether scalars and vectors may turn ragged, and columns appear, midway.

    @abstractmethod
    def length(self) -> int | None:
        """The number of rows, counted if need be, or None for a stream of rows."""

    def known_length(self) -> int | None:
        """The number of rows, if finding it costs nothing."""
        return None

    @abstractmethod
    def batches(self, encode: Callable[[Batch, int], T], cuts: Cuts = ALL_ROWS) -> Generator[T]:
        """`encode(batch, number of its first row)` for each batch, in order, run on threads.

        It shows progress, and gives a RowError from `encode` its place. Close it when done.
        No batch spans a cut. A stream of rows can be passed over once, and only whole.
        """

    def share_out(self, job: "Callable[[WriteInput, range], T]", shards: int) -> list[T]:
        """`job(data, numbers)` for runs of shard numbers that cover them all, in order.

        Here that is one call. On a cluster each shard has its own, which may be repeated.
        """
        return [job(self, range(shards))]


def fitted_to(batch: Batch, schema: Schema, encoded: frozenset[str], count: int) -> Batch:
    stored = {n: encoded_field(f) if n in encoded else f for n, f in schema.items()}
    try:
        return fit_batch(batch, stored, count)
    except RowError as error:
        raise RowError(f"{error}{REMEDY}", error.row) from None


def check_encoded(batch: Batch, names: Iterable[str]) -> None:
    """Refuse bytes that a user says are images if they are not."""
    for name in names:
        for row in range(len(batch[name])):
            if not all(map(images.encoding_of, innermost(batch[name][row : row + 1]).flat)):
                raise RowError(f"column {name!r} holds bytes that are neither PNG nor JPEG.", row)


def reported(results: Generator[tuple[T, int]], label: str, total: int | None) -> Generator[T]:
    with contextlib.closing(results), progress(label, total, "rows") as advance:
        for result, rows in results:
            yield result
            advance(rows)


class DatasetInput(WriteInput):
    workers: int | None = None

    def __init__(self, dataset: Dataset, asked: Schema, keeps_encoded: bool, label: str) -> None:
        own = dataset.schema
        require_columns(asked, own)
        steps, copied = list(plan_of(dataset).requested_steps), set()
        for place, step in enumerate(steps if keeps_encoded else ()):
            if (
                isinstance(step, Decode)
                and asked.get(step.column, own.get(step.column)) == step.field
            ):
                name = frozenset([step.column])
                if not any(later.touches(name) for later in steps[place + 1 :]):
                    steps[place] = KeepEncoded(step.column, step.field)
                    copied.add(step.column)
        self._declared = {
            name
            for name, field in asked.items()
            if keeps_encoded and field.encoding in IMAGE_ENCODINGS and own[name].dtype is bytes
        }
        self.encoded = frozenset(copied | self._declared)
        # Pixels that came from a JPEG would change if they were encoded as one again.
        self.schema = {
            name: dataclasses.replace(field, encoding="png")
            if field.encoding == "jpeg" and name not in copied
            else field
            for name, field in own.items()
        } | asked
        self._plan = Plan(plan_of(dataset).source, steps)
        self._label = label

    def length(self) -> int:
        return len(self._plan.source)

    def known_length(self) -> int | None:
        return self._plan.source.known_length()

    def batches(self, encode: Callable[[Batch, int], T], cuts: Cuts = ALL_ROWS) -> Generator[T]:
        def work(piece: tuple[int, Chunk]) -> tuple[T, int]:
            first, rows = piece[0], piece[1].rows
            batch = self._plan.read(piece)
            try:
                batch = fitted_to(batch, self.schema, self.encoded, rows)
                check_encoded(batch, self._declared)
                return encode(batch, first), rows
            except RowError as error:
                raise error.at(*self._plan.source.origin(first + error.row)) from None

        end = self.known_length() if cuts.stop is None else cuts.stop
        size = auto_batch_size(self._plan.source, self.schema)
        pieces = self._plan.pieces_between(size, cuts)
        results = ordered_map(work, pieces, self.workers, consumer_is_busy=True)
        return reported(results, self._label, None if end is None else end - cuts.starts[0])
