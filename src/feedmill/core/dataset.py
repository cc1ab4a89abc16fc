"""`Dataset`: a Source and the steps that follow it."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.columns import Batch
from feedmill.core.decoding import image_steps
from feedmill.core.field import Field, Schema, checked_schema, dtype_name
from feedmill.core.fitting import field_of, schema_of
from feedmill.core.holdout import held_out_mask
from feedmill.core.in_memory import ArraySource
from feedmill.core.maps import PROBE_ROWS, BatchMap, RowMap, WrongRowCountError, first_batch
from feedmill.core.packing import PackedSource
from feedmill.core.plan import Plan, auto_batch_size
from feedmill.core.rows import rows_of
from feedmill.core.selection import SelectedSource
from feedmill.core.source import Source
from feedmill.core.statistics import statistics
from feedmill.core.steps import (
    Draw,
    KeepColumns,
    RenameColumns,
    Transform,
)
from feedmill.core.targets import declared_targets
from feedmill.core.values import checked_count, checked_indices, checked_row, is_one_row
from feedmill.errors import warn

if TYPE_CHECKING:
    from PIL import Image

_BUILT_INS = "feedmill.pipeline.transforms."


class Dataset:
    """Rows of named columns, read when they are asked for.

    A Dataset is immutable, picklable, and safe across threads and forks. Get one from `open`,
    `load`, `from_arrays`, `from_indexable` or `concat`; the constructor is private. An integer
    index gives a row; a slice, indices or a mask give a batch; and a name gives a whole column.

    >>> ds = from_arrays(x=[10, 20, 30])
    >>> len(ds), int(ds[1]["x"]), ds[[2, 0]]["x"].tolist(), ds["x"].tolist()
    (3, 20, [30, 10], [10, 20, 30])
    """

    def __init__(self, source: Source, steps: tuple[Transform, ...] = ()) -> None:
        self._source = source
        self._steps = steps
        self._probed: Schema | None = None

    @functools.cached_property
    def _plan(self) -> Plan:
        return Plan(self._source, self._steps)

    @property
    def schema(self) -> dict[str, Field]:
        """A Field for each column. After a map with no `schema=`, a few rows are run to find it."""
        return dict(self._schema(may_probe=True))

    def _schema(self, may_probe: bool) -> Schema:
        if not self._steps:
            return self._source.schema
        if self._probed is None:
            before = Dataset(self._source, self._steps[:-1])
            known = self._steps[-1].output_schema(
                functools.cache(lambda: before._schema(may_probe))
            )
            if known is None and not may_probe:
                raise _NeedsProbeError
            self._probed = known or self._probe(before)
        return self._probed

    def _probe(self, before: "Dataset") -> Schema:
        given = first_batch(before._plan, PROBE_ROWS)
        originals, identities = copy.deepcopy(given), dict(given)
        step, stream = self._plan.steps[-1]
        result = step.apply(given, Draw(0, 0, np.arange(ops.row_count(given)), stream))
        fields = before.schema
        # Class names go only with a column that the map left alone: it may have renumbered others.
        return {
            name: fields[name]
            if column is identities.get(name) and ops.are_equal(column, originals[name])
            else field_of(column)
            for name, column in result.items()
        }

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._plan.batches(min(256, auto_batch_size(self._source))):
            yield from rows_of(batch)

    def __getitem__(self, index: Any) -> Any:
        """A row for an integer; a batch for a slice, indices or a mask; a column for a name."""
        if isinstance(index, str):
            return self.select_columns([index])[:][index]
        if isinstance(index, slice) and index == slice(None) and self._source.prefers_scan:
            with contextlib.closing(self._plan.batches(2**62)) as everything:
                return next(everything, None) or self._plan.take(np.empty(0, np.int64))
        if is_one_row(index):
            batch = self._plan.take(np.array([checked_row(index, len(self))], np.int64))
            return {name: column[0] for name, column in batch.items()}
        return self._plan.take(checked_indices(index, len(self)))

    def __getitems__(self, indices: Any) -> list[dict[str, Any]]:
        """Rows, read as one batch. PyTorch's DataLoader looks for this method."""
        if is_random(self):
            warn(
                "PyTorch's DataLoader does not tell the epoch, so this dataset's random maps draw "
                "the same in every epoch. Use feedmill.torch.Loader."
            )
        return list(rows_of(self._plan.take(checked_indices(indices, len(self)))))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows in order, for `pyarrow.table(ds)`, `polars.DataFrame(ds)` and their like."""
        from feedmill.core.arrow.tables import stream_of

        schema = self.schema
        batches = self._plan.batches(auto_batch_size(self._source, schema))
        return stream_of(batches, schema).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        length = self._source.known_length()
        try:
            fields = self._schema(may_probe=False).items()
            columns = ", ".join(f"{n!r}: {dtype_name(f)}{list(f.shape) or ''}" for n, f in fields)
        except _NeedsProbeError:
            columns = "mapped"
        return f"<Dataset of {'uncounted' if length is None else f'{length:,}'} rows; {columns}>"

    def select(self, indices: Any) -> "Dataset":
        """The rows that a slice, a list of indices or a boolean mask chooses, in that order."""
        rows = checked_indices(
            list(indices) if isinstance(indices, Iterator) else indices, len(self)
        )
        return with_source(self, SelectedSource(self._source, rows))

    def select_columns(self, names: str | Iterable[str]) -> "Dataset":
        """Only these columns. The others are not read, unless a map may need them."""
        chosen = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
        if not chosen:
            raise ValueError("choose at least one column")
        return with_step(self, KeepColumns(chosen))

    def rename_columns(self, names: Mapping[str, str]) -> "Dataset":
        """The same columns in the same order, some under new names: `{"old": "new"}`."""
        if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
            raise TypeError(
                f'rename_columns takes a dict such as {{"old": "new"}}, not {names!r:.60}'
            )
        return with_step(self, RenameColumns(dict(names)))

    def filter(self, fn: Callable[[Batch], Any]) -> "Dataset":
        """The rows for which `fn(batch)`, a boolean array, is true. It reads everything now."""
        if is_random(self):
            warn(
                "this filter follows a random map, and sees one draw of it. The rows that it keeps "
                "will get other draws, which may not pass. Filter first, and then map."
            )
        masks = [np.empty(0, bool)]
        for batch in self._plan.batches(auto_batch_size(self._source)):
            count, mask = ops.row_count(batch), np.asarray(fn(batch))
            if mask.dtype != bool or mask.shape != (count,):
                raise WrongRowCountError(
                    f"a filter gets a batch and returns a boolean for each of its {count} rows, "
                    f"but this one returned {mask.dtype} values of shape {mask.shape}"
                )
            masks.append(mask)
        rows = np.flatnonzero(np.concatenate(masks))
        return with_source(self, SelectedSource(self._source, rows))

    def split(
        self, fraction: float, *, seed: int = 0, stratify: str | None = None
    ) -> tuple["Dataset", "Dataset"]:
        """Hold out a random `fraction` of the rows: `(rest, held_out)`, each in the same order.

        `stratify` names a column whose values keep their shares in both parts.
        """
        groups = None if stratify is None else self[stratify]
        mask = held_out_mask(len(self), fraction, seed, groups)
        return self.select(~mask), self.select(mask)

    def map(
        self,
        fn: Callable[..., Mapping[str, Any]],
        *,
        random: bool = False,
        schema: Mapping[str, Field] | None = None,
    ) -> "Dataset":
        """Pass each batch through `fn(batch)`, which returns a batch of as many rows.

        With `random`, it is `fn(batch, seeds)`, with a uint64 for each row that changes with the
        Loader's seed and epoch. `schema` describes all the columns of the result.
        """
        if not callable(fn):
            raise TypeError(f"map takes a function of a batch, not {fn!r:.60}")
        if isinstance(fn, FunctionType) and str(fn.__module__).startswith(_BUILT_INS):
            raise TypeError(f"{fn.__name__} makes a map, so call it: map({fn.__name__}(...))")
        if isinstance(fn, Transform) and schema is None:
            return with_step(self, fn)
        if isinstance(fn, Transform):
            fn = cast(Any, fn.following(self._source, self._steps))
        takes_seeds = random or (isinstance(fn, Transform) and fn.streams > 0)
        return with_step(self, BatchMap(fn, int(takes_seeds), checked_schema(schema) or None))

    def map_rows(
        self,
        fn: Callable[..., Mapping[str, Any]],
        *,
        random: bool = False,
        schema: Mapping[str, Field] | None = None,
    ) -> "Dataset":
        """Pass each row through `fn(row)`, which returns a row. `map` is much quicker.

        With `random`, it is `fn(row, generator)`, with a NumPy Generator that is seeded for the
        row and the Loader's seed and epoch. `schema` describes all the columns of the result.

        >>> from_arrays(text=["a b", "c"]).map_rows(lambda row: {"words": row["text"].split()})[0]
        {'words': array(['a', 'b'], dtype=object)}
        """
        if isinstance(fn, Transform):
            raise TypeError(f"{fn.name} works on whole batches, so give it to map()")
        if not callable(fn):
            raise TypeError(f"map_rows takes a function of a row, not {fn!r:.60}")
        return with_step(self, RowMap(fn, int(bool(random)), checked_schema(schema) or None))

    def with_targets(
        self,
        *,
        masks: str | Iterable[str] = (),
        boxes: str | Iterable[str] | None = None,
        per_box: str | Iterable[str] = (),
        box_format: str = "xyxy",
        relative: bool = False,
        image: str = "image",
    ) -> "Dataset":
        """Have masks and boxes follow `image` through every later crop, flip, resize and warp.

        `boxes` is a column of four numbers for each box, or four columns, which become "boxes".
        They come in `box_format` ("xyxy", "yxyx" or "xywh"), as fractions of the image if
        `relative`, and become `(x0, y0, x1, y1)` in pixels. They are clipped to the image, and one
        with nothing left is dropped, as are its entries in the `per_box` columns.

        >>> ds = from_arrays(image=np.zeros((1, 4, 6), np.uint8), boxes=[[[1, 2, 9, 1]]])
        >>> ds.with_targets(boxes="boxes", box_format="xywh")["boxes"].tolist()
        [[[1.0, 2.0, 6.0, 3.0]]]
        """
        return with_step(self, declared_targets(masks, boxes, per_box, box_format, relative, image))

    def pack(
        self, column: str | Iterable[str], length: int, *, cut: bool = True, value: Any = 0
    ) -> "Dataset":
        """Rows of exactly `length` values, with their `position_ids` and `segment_ids`.

        With `cut`, rows are laid end to end and cut. Without it they stay whole and are fitted
        tightly. `value` fills what is left. `column` may be several names whose rows are equally
        long, and `value` then a dict. The rows' lengths are read now, and nothing is copied.

        >>> from_arrays(ids=[[1, 2], [3, 4, 5]]).pack("ids", 3)["ids"].tolist()
        [[1, 2, 3], [4, 5, 0]]
        """
        length = checked_count("length", length, 1, 2**31 - 1)
        chosen = self.select_columns(column)
        if is_random(chosen):
            warn(
                "the random maps before pack() will draw the same in every epoch. Pack first, and "
                "then map."
            )
        return Dataset(PackedSource(chosen._plan, chosen.schema, length, bool(cut), value))

    def statistics(self, column: str) -> dict[str, Any]:
        """A column's `count`, `missing`, `min`, `max`, `mean` and `std`, in one pass.

        `missing` counts the rows that are empty or hold a NaN, and `count` the others. The rest
        leave NaN out, and are arrays for images with channels and for vectors.

        >>> from_arrays(age=[20, None, 40]).statistics("age")
        {'count': 2, 'missing': 1, 'min': 20, 'max': 40, 'mean': 30.0, 'std': 10.0}
        """
        chosen = self.select_columns([column])
        schema = chosen.schema
        size = auto_batch_size(self._source, schema)
        with contextlib.closing(chosen._plan.batches(size)) as batches:
            return statistics(column, schema[column], (batch[column] for batch in batches))

    def show(
        self,
        count: int = 64,
        *,
        column: str | None = None,
        label: str | None = None,
        spread: bool = False,
        font: str | os.PathLike[str] | None = None,
    ) -> "Image.Image":
        """A contact sheet of the first images, each with its label, masks and boxes.

        `column` and `label` name the columns to draw, where the likeliest are not the right ones.
        `spread` takes rows from all over the data. `font` is a font file for the names.
        """
        from feedmill.tools.sheet import contact_sheet

        return contact_sheet(self, count, column=column, label=label, spread=spread, font=font)

    def _repr_html_(self) -> str:
        from feedmill.tools.notebook import as_html

        return as_html(self)


class _NeedsProbeError(Exception):
    pass


# The rest of the package works on a Dataset through the functions below. They are not methods,
# since every method would be public.


def plan_of(dataset: Dataset) -> Plan:
    """How a Dataset is read: its Source, its steps and the columns that they need."""
    return dataset._plan


def with_source(dataset: Dataset, source: Source) -> Dataset:
    """The same steps over other rows of the same schema."""
    return Dataset(source, dataset._steps)


def with_step(dataset: Dataset, step: Transform) -> Dataset:
    """One more step. One that cannot work is refused now, unless that takes running a map."""
    step = step.following(dataset._source, dataset._steps)
    result = Dataset(dataset._source, (*dataset._steps, step))
    with contextlib.suppress(_NeedsProbeError):
        result._schema(may_probe=False)
        result._steps = (*dataset._steps, step.bound_to(dataset._schema(may_probe=False)))
    return result


def with_steps(source: Source, steps: Iterable[Transform]) -> Dataset:
    """A Dataset of steps that are known to work on this source."""
    bound: tuple[Transform, ...] = ()
    for step in steps:
        bound = (*bound, step.following(source, bound))
    return Dataset(source, bound)


def is_random(dataset: Dataset) -> bool:
    """Whether a Loader's seed and epoch change the rows."""
    return any(step.streams for step, _ in dataset._plan.steps)


def needs_probe(dataset: Dataset) -> bool:
    """Whether finding the schema would run a user's map."""
    try:
        dataset._schema(may_probe=False)
    except _NeedsProbeError:
        return True
    return False


def with_schema(dataset: Dataset, schema: Schema) -> Dataset:
    """The Dataset, told the schema that a probe elsewhere has found."""
    result = Dataset(dataset._source, dataset._steps)
    result._probed = schema
    return result


def dataset_of(source: Source, decode: bool = True) -> Dataset:
    """The Dataset that gives a Source's rows."""
    return Dataset(source, image_steps(source.schema, decode))


def from_arrays(mapping: Any = None, /, **columns: Any) -> Dataset:
    """A Dataset over columns in memory: arrays, which are not copied, lists or Ragged.

    `mapping` may also be an Arrow table, or a pandas or polars DataFrame, which is copied.

    >>> from_arrays(image=np.zeros((5, 28, 28), np.uint8), label=[3, 1, 4, 1, 5])
    <Dataset of 5 rows; 'image': uint8[28, 28], 'label': int64>
    """
    fields: Schema = {}
    # A DataFrame of pandas before 2.2 offers no Arrow stream.
    if hasattr(mapping, "__arrow_c_stream__") or hasattr(mapping, "iloc"):
        from feedmill.core.arrow.tables import columns_of

        mapping, fields = columns_of(mapping)
    if mapping is not None and not hasattr(mapping, "keys"):
        raise TypeError("columns need names, as in from_arrays(image=x, label=y)")
    batch = ops.as_batch(dict(**(mapping or {}), **columns))
    if not batch:
        raise ValueError("a dataset needs at least one column")
    return dataset_of(ArraySource(batch, schema_of(batch) | fields))
