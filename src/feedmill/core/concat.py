"""Datasets end to end."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from feedmill.core.chain import ChainedSource, chained, nesting_of, take_from_parts
from feedmill.core.columns import Batch, take
from feedmill.core.dataset import Dataset, plan_of, with_steps
from feedmill.core.field import Field, Schema
from feedmill.core.fitting import fit_batch, merged_schema
from feedmill.core.plan import row_size
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.source import Chunk, Source, digest
from feedmill.core.steps import Draw, Targets, Transform
from feedmill.core.targets import targets_of
from feedmill.errors import RowError, SchemaError
from feedmill.kernels.codes import Ints, offsets_of

_ROW = "row"


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of each dataset in turn.

    Where the parts differ in a column's length, or some lack it, the column becomes Ragged.
    """
    given = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    if not given:
        raise ValueError("concat needs at least one dataset")
    for dataset in given:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"concat takes a list of Datasets, not of {type(dataset).__name__}")
    plans = [plan_of(dataset) for dataset in given]
    steps = plans[0].requested_steps
    if _parts_within(given[0]) is None and all(
        (plan.source.schema, plan.requested_steps) == (plans[0].source.schema, steps)
        for plan in plans
    ):
        return with_steps(chained([plan.source for plan in plans]), steps)
    # Steps that differ must run before the rows are joined, and may need the Loader's seeds,
    # which a Source never sees. So the source gives each part's stored rows, and a step finishes.
    source = _StoredParts(given)
    streams = max(sum(step.streams for step in plan.requested_steps) for plan in plans)
    schema = merged_schema([dataset.schema for dataset in given])
    return with_steps(source, [_FinishParts(source, source.parts, schema, streams)])


class _Part(NamedTuple):
    dataset: Dataset | None  # None where no column of it is wanted.
    prefix: str  # Of its stored columns' names. Parts that are read alike share one.


def _parts_within(dataset: Dataset) -> "_StoredParts | None":
    """The source of a dataset that is nothing but a concat of differing parts."""
    plan = plan_of(dataset)
    is_bare = len(plan.requested_steps) == 1
    return plan.source if is_bare and isinstance(plan.source, _StoredParts) else None


class _StoredParts(ChainedSource):
    """The parts' stored columns side by side, and the number of each row.

    Each is a Ragged, with one value in the rows of its own parts and none in the others. So rows
    of all parts can be joined and shuffled as any batch is, before their steps have run.
    """

    former_prefers_scan = False

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self.parts: list[_Part] = []
        sources: list[Source] = []
        schema = {_ROW: Field(np.int64)}
        within = [_parts_within(dataset) for dataset in datasets]
        for dataset, inner in zip(datasets, within, strict=True):
            if inner is not None:
                self.parts += inner.parts
                sources += inner.sources
                schema |= inner.schema
                continue
            plan = plan_of(dataset)
            fields = {name: plan.source.schema[name] for name in plan.columns}
            kind = repr((fields, [step.name for step, _ in plan.steps], list(dataset.schema)))
            prefix = digest(kind.encode(errors="replace")).hex()[:16]
            self.parts.append(_Part(dataset, prefix))
            sources.append(plan.source)
            schema |= {f"{prefix}/{name}": Field(f.dtype, (None,)) for name, f in fields.items()}
        super().__init__(sources, nesting_of(within))
        self.schema = schema

    @functools.cached_property
    def _prefixes(self) -> tuple[list[str], Ints]:
        """The distinct prefixes, and which of them each part has."""
        prefixes, numbers = np.unique([part.prefix for part in self.parts], return_inverse=True)
        return prefixes.tolist(), numbers

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        names, batch = _by_prefix(columns), _blank(indices, columns)
        prefixes, numbers = self._prefixes
        numbers = numbers[np.searchsorted(self.bounds, indices, "right") - 1]
        for number in np.unique(numbers).tolist():
            if (prefix := prefixes[number]) in names:
                is_own = numbers == number
                stored = super().take(indices[is_own], names[prefix])
                batch |= _wrapped(stored, prefix, offsets_of(is_own.astype(np.int64)))
        return batch

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        names = _by_prefix(columns)

        def read(chunk: Chunk, prefix: str, first: int, start: int, stop: int) -> Batch:
            batch = _blank(np.arange(first + start, first + stop), columns)
            if prefix in names:
                batch |= _wrapped(chunk.read(start, stop), prefix, np.arange(stop - start + 1))
            return batch

        for number, own_start in self.parts_from(start):
            source, prefix = self.sources[number], self.parts[number].prefix
            # A scan needs some column, but it is decoded only if the chunk is read.
            chunks = source.scan(own_start, names.get(prefix) or list(source.schema)[:1])
            with contextlib.closing(chunks):
                for chunk in chunks:
                    yield Chunk(chunk.rows, functools.partial(read, chunk, prefix, start))
                    start += chunk.rows

    def stored_row_size(self) -> int:
        return max(map(row_size, self.sources))


def _by_prefix(columns: Sequence[str]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for prefix, _, name in (column.partition("/") for column in columns if column != _ROW):
        names.setdefault(prefix, []).append(name)
    return names


def _blank(rows: Ints, columns: Sequence[str]) -> Batch:
    nothing = ragged(np.empty(0), np.zeros(len(rows) + 1, np.int64))
    return {name: rows.copy() if name == _ROW else nothing for name in columns}


def _wrapped(stored: Batch, prefix: str, offsets: Ints) -> Batch:
    return {f"{prefix}/{name}": ragged(column, offsets) for name, column in stored.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class _FinishParts(Transform):
    """Runs each part's steps on its rows, and joins the results under one schema."""

    source: _StoredParts
    parts: list[_Part]
    schema: Schema
    streams: int = 0

    @property
    def name(self) -> str:
        return "concat"

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        def unwrapped(column: Ragged, places: Ints) -> object:
            is_all = len(places) == len(column.values)
            return column.values if is_all else take(column.values, column.offsets[places])

        def finish(number: int, rows: Ints, places: Ints) -> Batch:
            dataset, prefix = self.parts[number]
            result = {}
            if dataset is not None and len(rows):
                plan = plan_of(dataset)
                stored = {n: unwrapped(batch[f"{prefix}/{n}"], places) for n in plan.columns}
                valid = None if draw.valid is None else draw.valid[places]
                own = draw._replace(rows=draw.rows[places], valid=valid)
                result = plan.finish(stored, own, rows)
            try:
                return fit_batch(result, self.schema, len(rows))
            except RowError as error:
                raise RowError(str(error), int(places[error.row])) from None

        return take_from_parts(self.source.bounds, batch[_ROW], finish)

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        return self.schema

    def targets_after(self, before: Targets | None) -> Targets | None:
        plans = [plan_of(dataset) for dataset, _ in self.parts if dataset is not None]
        kinds = {targets_of(plan.requested_steps) for plan in plans}
        if len(kinds) > 1:
            raise SchemaError("the parts of a concat differ in their targets; give all the same.")
        return kinds.pop()

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        return frozenset(
            f"{prefix}/{name}"
            for dataset, prefix in self.narrowed(wanted).parts
            if dataset is not None
            for name in plan_of(dataset).columns
        ) | {_ROW}

    def narrowed(self, wanted: frozenset[str]) -> "_FinishParts":
        parts = []
        for dataset, prefix in self.parts:
            names = [] if dataset is None else [name for name in dataset.schema if name in wanted]
            kept = dataset.select_columns(names) if dataset is not None and names else None
            parts.append(_Part(kept, prefix))
        schema = {name: field for name, field in self.schema.items() if name in wanted}
        return dataclasses.replace(self, parts=parts, schema=schema)
