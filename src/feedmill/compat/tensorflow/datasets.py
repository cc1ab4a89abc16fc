"""`tf.data.TFRecordDataset`: a reader of records, with tf.data's methods."""

import collections
import itertools
import random
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import numpy as np

from feedmill import readers
from feedmill.compat.namespace import not_covered
from feedmill.compat.tensorflow import records, values
from feedmill.compat.tensorflow.scope import SCOPE
from feedmill.compat.tensorflow.values import SparseTensor, String, as_tensor
from feedmill.errors import SchemaError
from feedmill.readers.reader import Reader, decorate, whole_number

AUTOTUNE = -1
_AUTOTUNED_PREFETCH = 2


class Dataset:
    """Elements are values, or tuples and dicts of them. Each `for` is a fresh pass."""

    def __init__(self, reader: Reader[Any]) -> None:
        self._reader = reader

    def __iter__(self) -> Generator[Any]:
        return self._reader()

    def __repr__(self) -> str:
        return "<feedmill's TFRecordDataset>"

    def __getattr__(self, name: str) -> Any:
        known = "map, shuffle, batch, repeat, take, prefetch and as_numpy_iterator"
        raise not_covered(f"Dataset.{name}", f"A TFRecordDataset has {known}. {SCOPE}")

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> "Dataset":
        """Call `map_func` on each element in turn. A tuple is passed as several arguments."""
        if not callable(map_func):
            raise TypeError(f"map takes a function, not {map_func!r:.60}")

        def mapped(element: Any) -> Any:
            result = map_func(*element) if type(element) is tuple else map_func(element)
            return _map_structure(
                _as_element, tuple(result) if isinstance(result, list) else result
            )

        return Dataset(readers.map_readers(mapped, self._reader))

    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> "Dataset":
        """Draw each element from a sliding buffer. A seed's order is not TensorFlow's."""
        size = whole_number("buffer_size", buffer_size)
        if size < 1:
            raise ValueError(f"buffer_size must be at least 1, not {size}")
        base = random.SystemRandom().getrandbits(64) if seed is None else whole_number("seed", seed)
        pass_numbers = itertools.count(step=reshuffle_each_iteration is not False)

        def shuffled(elements: Iterator[Any]) -> Generator[Any]:
            chance = random.Random(f"{base}/{next(pass_numbers)}")
            buffer = list(itertools.islice(elements, size))
            for element in elements:
                slot = chance.randrange(size)
                yield buffer[slot]
                buffer[slot] = element
            chance.shuffle(buffer)
            yield from buffer

        return Dataset(decorate(shuffled, self._reader))

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Stack elements along a new first axis."""
        groups = readers.batch(self._reader, whole_number("batch_size", batch_size), drop_remainder)
        return Dataset(readers.map_readers(_stacked, groups))

    def repeat(self, count: int | None = None, name: str | None = None) -> "Dataset":
        """`count` passes, or endlessly many for None or -1."""
        times = -1 if count is None else whole_number("count", count)

        def repeated() -> Generator[Any]:
            for _ in range(times) if times >= 0 else itertools.count():
                is_empty = True
                for element in self:
                    is_empty = False
                    yield element
                if is_empty:
                    return

        return Dataset(Reader(repeated))

    def take(self, count: int, name: str | None = None) -> "Dataset":
        """The first `count` elements, or all for -1."""
        return Dataset(readers.firstn(self._reader, count))

    def prefetch(self, buffer_size: int | None, name: str | None = None) -> "Dataset":
        """Prepare up to `buffer_size` elements ahead, on a thread."""
        size = AUTOTUNE if buffer_size is None else whole_number("buffer_size", buffer_size)
        if size < AUTOTUNE:
            raise ValueError(f"buffer_size must be tf.data.AUTOTUNE or at least 0, not {size}")
        size = _AUTOTUNED_PREFETCH if size == AUTOTUNE else size
        return Dataset(readers.buffered(self._reader, size)) if size else self

    def as_numpy_iterator(self) -> "_NumpyIterator":
        """One pass, with plain arrays, NumPy scalars and bytes."""
        return _NumpyIterator(iter(self))


class TFRecordDataset(Dataset):
    """The records of one file or several. Content tells the compression, whatever is passed."""

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        names = filenames.ravel().tolist() if isinstance(filenames, np.ndarray) else filenames
        is_one = isinstance(names, str | bytes) or not np.iterable(names)
        paths = [records.path_of(path) for path in ([names] if is_one else names)]
        width = max(1, num_parallel_reads or 1)
        super().__init__(Reader(lambda: _interleaved(paths, width)))


def _interleaved(paths: list[str], width: int) -> Generator[String]:
    """A record from each of `width` files in turn. The next file takes an ended one's place."""
    waiting = map(records.tf_record_iterator, paths)
    turns = collections.deque(itertools.islice(waiting, width))
    while turns:
        file = turns.popleft()
        if (payload := next(file, None)) is None:
            turns.extend(itertools.islice(waiting, 1))
        else:
            turns.append(file)
            yield String(payload)


class _NumpyIterator:
    def __init__(self, elements: Iterator[Any]) -> None:
        self._elements = elements

    def __iter__(self) -> "_NumpyIterator":
        return self

    def __next__(self) -> Any:
        return _map_structure(_as_numpy, next(self._elements))

    next = __next__


def _map_structure(function: Callable[..., Any], *elements: Any, place: str = "") -> Any:
    """`function(place, *leaves)` at each place of elements that have the same tuples and dicts."""
    first = elements[0]
    keys = _keys(first)
    for other in elements[1:]:
        if _keys(other) != keys:
            raise SchemaError(
                f"cannot batch elements{place} of different structure: {first!r:.80} and "
                f"{other!r:.80}; the map must always return the same keys"
            )
    if keys is None:
        return function(place, *elements)
    parts = {
        k: _map_structure(function, *(e[k] for e in elements), place=f"{place}[{k!r}]")
        for k in keys
    }
    if isinstance(first, Mapping):
        return parts
    return getattr(first, "_make", tuple)(parts.values())


def _keys(element: Any) -> Any:
    if isinstance(element, tuple):
        return range(len(element))
    return element.keys() if isinstance(element, Mapping) else None


def _as_element(place: str, leaf: Any) -> Any:
    return leaf if leaf is None or isinstance(leaf, SparseTensor) else as_tensor(leaf)


def _as_numpy(place: str, leaf: Any) -> Any:
    if isinstance(leaf, SparseTensor):
        return values.to_dense(leaf).numpy()
    return None if leaf is None else leaf.numpy()


def _stacked(elements: list[Any]) -> Any:
    return _map_structure(_stacked_leaves, *elements)


def _stacked_leaves(place: str, *leaves: Any) -> Any:
    first = leaves[0]
    if all(leaf is None for leaf in leaves):
        return None
    if all(isinstance(leaf, SparseTensor) for leaf in leaves):
        return values.stack_sparse(list(leaves), first.dtype)
    arrays = [values.as_array(leaf) for leaf in leaves]
    for array in arrays:
        if array.shape != first.shape:
            raise SchemaError(
                f"cannot batch elements{place} of the shapes {first.shape} and {array.shape}; "
                "pad them in the map, or batch first and use parse_example"
            )
    return as_tensor(np.stack(arrays))
