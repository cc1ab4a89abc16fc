"""Reading into Ray Data, and writing shards as Ray tasks.

The driver only plans. Workers get a dataset as a description of its files, so they must see the
files, and the output folder, under the same paths as the driver does.
"""

import copy
import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from feedmill.casting import objects
from feedmill.core.arrow.from_columns import array_of, check_schema, large_type
from feedmill.core.columns import Batch, Column
from feedmill.core.dataset import Dataset, needs_probe, plan_of, with_schema
from feedmill.core.field import Field, Schema, checked_schema, is_text
from feedmill.core.plan import row_size
from feedmill.core.ragged import Ragged
from feedmill.core.source import Cuts
from feedmill.errors import FeedmillError
from feedmill.formats import writing
from feedmill.formats.write_input import DatasetInput, WriteInput
from feedmill.kernels.codes import Ints
from feedmill.storage.places import PathArgument, as_output
from feedmill.storage.progress import progress
from feedmill.storage.remote.urls import StorageOptions

try:
    import pyarrow as pa
    import ray
    from ray.data import Datasource, ReadTask
    from ray.data.block import BlockMetadata
    from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray
except ModuleNotFoundError as error:
    error.add_note('feedmill.ray needs Ray. In a clone of feedmill, run: pip install ".[ray]"')
    raise

__all__ = ["to_ray", "write"]

T = TypeVar("T")

_CANCEL_SECONDS = 30
_TASK_BYTES = 64 << 20


def to_ray(dataset: Dataset, **options: Any) -> "ray.data.Dataset":
    """A lazy Ray Data dataset of the same rows, which the workers read, decode and map.

    `options` go to `ray.data.read_datasource`, such as `override_num_blocks` and `concurrency`.
    """
    rows = _ClusterRows(dataset, {}, False, "Reading")
    check_schema(rows.schema)
    source = _FeedmillDatasource(rows)
    # Ray would make 200 tasks of even a small dataset, which cost more than reading it.
    cores = int(ray.cluster_resources().get("CPU", 0))
    tasks = max(1, 2 * cores, source.estimate_inmemory_data_size() // _TASK_BYTES)
    return ray.data.read_datasource(source, **{"override_num_blocks": tasks} | options)


def write(
    dataset: Dataset,
    path: PathArgument,
    *,
    format: str | None = None,
    split: str | None = None,
    schema: Mapping[str, Field] | None = None,
    compression: str | None = None,
    shards: int | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    **options: Any,
) -> list[str]:
    """`feedmill.write`, with a Ray task for each shard. The files are the same, byte for byte.

    Ray repeats a task whose worker dies. After any other error the remaining tasks are stopped,
    and nothing is left.
    """
    destination = as_output(path)
    chosen = writing.output_format(destination, format)
    if chosen.writer is None:
        raise ValueError(
            f"Ray writes a shard in each task, but the {chosen.name} format has no shards; "
            "write one that has, or write without Ray"
        )
    label = f"Writing {destination}"
    rows: Any = _ClusterRows(dataset, checked_schema(schema), chosen.keeps_encoded_images, label)
    return writing.write(
        rows,
        destination,
        format=chosen.name,
        split=split,
        compression=compression,
        shards=shards,
        overwrite=overwrite,
        storage_options=storage_options,
        **options,
    )


class _ClusterRows(DatasetInput):
    """Rows that are probed, counted and written by tasks."""

    workers = 0  # A task has one core, and Ray keeps the others busy.

    def __init__(self, dataset: Dataset, asked: Schema, keeps_encoded: bool, label: str) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"Ray's workers need a feedmill Dataset to read, not {dataset!r:.60}; "
                "get one from open, load or from_arrays"
            )
        if needs_probe(dataset):  # A map may need what only the workers have.
            dataset = copy.copy(dataset)
            [probed] = _map_as_tasks(lambda data: data.schema, [dataset], label)
            dataset = with_schema(dataset, probed)
        super().__init__(dataset, asked, keeps_encoded, label)
        self.source = plan_of(dataset).source

    def length(self) -> int:
        self.source.count_with(functools.partial(_map_as_tasks, label="Counting"))
        return len(self.source)

    def share_out(self, job: Callable[[WriteInput, range], T], shards: int) -> list[T]:
        self.length()  # Also for one shard, so that a caller who asks afterwards reads nothing.
        runs = [range(number, number + 1) for number in range(shards)]
        return _map_as_tasks(functools.partial(job, self), runs, self._label)


@ray.remote  # type: ignore[untyped-decorator]
def _feedmill_task(function: Callable[[Any], T], item: Any) -> T:
    return function(item)


def _map_as_tasks(function: Callable[[Any], T], items: Sequence[Any], label: str) -> list[T]:
    """`map` with a task for each item. It raises the first error as a local run would."""
    shared = ray.put(function)
    tasks = [_feedmill_task.remote(shared, item) for item in items]
    pending = tasks
    try:
        with progress(label, len(tasks), "files") as advance:
            while pending:
                done, pending = ray.wait(pending)
                ray.get(done)
                advance(1)
        return list(ray.get(tasks))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise FeedmillError(f"{label} failed, since Ray gave up on a task: {error}") from error
    finally:
        # The caller removes the drafts next, and no straggler may make one again.
        for task in pending:
            ray.cancel(task, force=True)
        if pending:
            ray.wait(pending, num_returns=len(pending), timeout=_CANCEL_SECONDS)


class _FeedmillDatasource(Datasource):  # type: ignore[misc]
    def __init__(self, rows: _ClusterRows) -> None:
        super().__init__()
        self._length = rows.length()
        self._rows = ray.put(rows)  # Once, however many tasks there are.
        [(self._row_size, self._block_starts)] = _map_as_tasks(
            _row_size_and_blocks, [self._rows], "Reading"
        )

    def get_name(self) -> str:
        return "Feedmill"

    def estimate_inmemory_data_size(self) -> int:
        return self._length * self._row_size

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        starts = np.arange(parallelism) * self._length // parallelism
        if self._block_starts is not None and self._length:
            starts = self._block_starts[np.searchsorted(self._block_starts, starts, "right") - 1]
        cuts = Cuts(np.unique(starts).tolist())
        tasks = []
        for number, count in enumerate(np.diff([*cuts.starts, self._length]).tolist()):
            read = functools.partial(_tables, self._rows, cuts.part(range(number, number + 1)))
            metadata = BlockMetadata(
                num_rows=count, size_bytes=count * self._row_size, exec_stats=None, input_files=None
            )
            tasks.append(ReadTask(read, metadata, per_task_row_limit=per_task_row_limit))
        return tasks


def _row_size_and_blocks(rows: _ClusterRows) -> tuple[int, Ints | None]:
    """A row's size, and where tasks should begin if elsewhere they would read what comes before."""
    block_starts = rows.source.blocks()[:-1] if rows.source.prefers_scan else None
    return row_size(rows.source, rows.schema), block_starts


def _tables(shared: "ray.ObjectRef[_ClusterRows]", cuts: Cuts) -> Generator[pa.Table]:
    rows = ray.get(shared)

    def table(batch: Batch, first: int) -> pa.Table:
        return pa.table({name: _arrow(batch[name], field) for name, field in rows.schema.items()})

    yield from rows.batches(table, cuts)


def _arrow(column: Column, field: Field) -> pa.Array:
    """The Arrow type follows from the Field, so it is the same in every block."""
    values = column.values if isinstance(column, Ragged) else column
    if isinstance(values, np.ndarray) and not is_text(field):
        if isinstance(column, Ragged):
            if values.ndim > 1 and values.dtype != object:
                return ArrowVariableShapedTensorArray.from_numpy(objects(list(column)))
        elif column.ndim == 1 and column.dtype == object:
            return ArrowVariableShapedTensorArray.from_numpy(column)
        elif column.ndim > 1 and column.dtype != object:
            return ArrowTensorArray.from_numpy(column)
    return array_of(column, large_type(field))
