"""Datasets end to end."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from feedmill.core.chain import ChainedSource, take_from_parts
from feedmill.core.columns import Batch
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.field import Field, Schema
from feedmill.core.fitting import fit_batch, merged_schema
from feedmill.core.source import Source
from feedmill.core.steps import Draw, Transform
from feedmill.errors import RowError
from feedmill.kernels.codes import Ints

_ROW = "row"


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of each dataset in turn.

    Where the parts differ in a column's length, or some lack it, the column becomes Ragged.
    """
    parts = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    if not parts:
        raise ValueError("concat needs at least one dataset")
    for part in parts:
        if not isinstance(part, Dataset):
            raise TypeError(f"concat takes a list of Datasets, not of {type(part).__name__}")
    first, sources = parts[0], [plan_of(part).source for part in parts]
    if all(
        (plan_of(p).source.schema, plan_of(p).requested_steps)
        == (plan_of(first).source.schema, plan_of(first).requested_steps)
        for p in parts
    ):
        return Dataset(ChainedSource(sources), plan_of(first).requested_steps)
    # Steps that differ must run before the rows are joined, and may need the Loader's seeds,
    # which a Source never sees. So the source gives row numbers, and a step reads the parts.
    numbers = _RowNumbers(sources)
    return Dataset(numbers, (_ReadParts(parts, numbers, merged_schema([p.schema for p in parts])),))


class _RowNumbers(ChainedSource):
    former_prefers_scan = False

    def __init__(self, sources: Sequence[Source]) -> None:
        super().__init__(sources)
        self.schema = {_ROW: Field(np.int64)}
        self.prefers_scan = False

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return {_ROW: indices}

    scan = Source.scan


@dataclasses.dataclass(frozen=True, eq=False)
class _ReadParts(Transform):
    parts: list[Dataset]
    numbers: _RowNumbers
    schema: Schema

    @property
    def name(self) -> str:
        return "concat"

    @property
    def streams(self) -> int:  # type: ignore[override]
        return max(
            sum(step.streams for step in plan_of(part).requested_steps) for part in self.parts
        )

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        def read(number: int, rows: Ints, places: Ints) -> Batch:
            plan = plan_of(self.parts[number])
            stored = plan.source.take(rows, plan.columns)
            part = plan.finish(stored, draw._replace(rows=draw.rows[places]), rows)
            try:
                return fit_batch(part, self.schema, len(rows))
            except RowError as error:
                raise RowError(str(error), int(places[error.row])) from None

        return take_from_parts(self.numbers._bounds, batch[_ROW], read)

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        return self.schema

    def narrowed(self, wanted: frozenset[str]) -> "_ReadParts":
        parts = [p.select_columns(wanted & p.schema.keys() or [*p.schema][:1]) for p in self.parts]
        return _ReadParts(
            parts, self.numbers, {n: f for n, f in self.schema.items() if n in wanted}
        )
