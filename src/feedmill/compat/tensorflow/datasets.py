"""`tf.data`: a reader of elements, with TensorFlow's methods."""

import collections
import itertools
import os
import pickle
import random
import tempfile
import threading
import types
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedmill import readers
from feedmill.compat.namespace import not_covered
from feedmill.compat.tensorflow import files, records, seeds
from feedmill.compat.tensorflow.scope import SCOPE
from feedmill.compat.tensorflow.structures import (
    as_declared,
    as_element,
    as_numpy,
    map_structure,
    slices,
    stacked,
)
from feedmill.compat.tensorflow.values import String, as_tensor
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
        return f"<feedmill's {type(self).__name__}>"

    def __getattr__(self, name: str) -> Any:
        known = ", ".join(name for name in vars(Dataset) if not name.startswith("_"))
        raise not_covered(f"Dataset.{name}", f"A Dataset has {known}. {SCOPE}")

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> "Dataset":
        """An element for each index of the first axis of a tensor, or a tuple or dict of them."""
        element = map_structure(as_element, tensors)
        slices(element)  # Refuses unequal lengths now.
        return Dataset(Reader(lambda: slices(element)))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> "Dataset":
        """What `generator(*args)` yields, in the types that one of the output arguments gives."""
        if not callable(generator):
            raise TypeError("from_generator takes the function that makes a generator")
        if (output_signature is None) == (output_types is None):
            raise TypeError("from_generator needs either output_signature or output_types")
        kinds = output_types if output_signature is None else output_signature
        arguments = [as_tensor(value).numpy() for value in args or ()]
        return Dataset(
            readers.map_readers(
                lambda element: as_declared(element, kinds, output_shapes),
                lambda: generator(*arguments),
            )
        )

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """The paths that match, in a new order on each pass unless `shuffle` is False."""
        paths = sorted(set(files.glob(file_pattern)))
        if not paths:
            raise FileNotFoundError(f"no file matches {file_pattern!r:.200}")
        dataset = Dataset.from_tensor_slices(list(map(os.fsencode, paths)))
        return dataset if shuffle is False else dataset.shuffle(len(paths), seed)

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

        streams: seeds.Streams = {}

        def mapped(element: Any) -> Any:
            with seeds.calling_map(streams):
                result = _called(map_func, element)
            return map_structure(as_element, tuple(result) if isinstance(result, list) else result)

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
        base = seeds.generator(None).getrandbits(64) if seed is None else whole_number("seed", seed)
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
        return Dataset(readers.map_readers(stacked, groups))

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

    def skip(self, count: int, name: str | None = None) -> "Dataset":
        """All but the first `count` elements, or none for -1."""
        first = whole_number("count", count)
        if first < 0:
            return self.take(0)
        return Dataset(decorate(lambda items: itertools.islice(items, first, None), self._reader))

    def unbatch(self, name: str | None = None) -> "Dataset":
        """Split each element along its first axis."""
        return Dataset(
            decorate(lambda items: (one for e in items for one in slices(e)), self._reader)
        )

    def interleave(
        self,
        map_func: Callable[..., "Dataset"],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """`block_length` elements in turn from `cycle_length` of the datasets that a map makes."""
        width = os.cpu_count() if cycle_length in (None, AUTOTUNE) else cycle_length
        width = whole_number("cycle_length", width)
        block = whole_number("block_length", 1 if block_length is None else block_length)
        if min(width, block) < 1:
            raise ValueError(
                f"cycle_length and block_length must be positive, not {width}, {block}"
            )

        def opened(element: Any) -> Iterator[Any]:
            dataset = _called(map_func, element)
            if not isinstance(dataset, Dataset):
                raise TypeError(f"interleave's function must give a Dataset, not {dataset!r:.60}")
            return iter(dataset)

        return Dataset(
            decorate(lambda items: _interleaved(map(opened, items), width, block), self._reader)
        )

    def cache(self, filename: Any = "", name: str | None = None) -> "Dataset":
        """Keep the first whole pass: in memory or, until the program ends, beside `filename`."""
        kept: list[Callable[[], Iterator[Any]]] = []

        def cached() -> Generator[Any]:
            if kept:
                yield from kept[0]()
                return
            store: _Spool | list[Any] = _Spool(records.path_of(filename)) if filename else []
            for element in self:
                store.append(element)
                yield element
            kept.append(store.__iter__)

        return Dataset(Reader(cached))

    def with_options(self, options: "Options", name: str | None = None) -> "Dataset":
        """The same dataset, since no option changes its elements."""
        if not isinstance(options, Options):
            raise TypeError(f"with_options takes tf.data.Options, not {options!r:.60}")
        return self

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
        width = max(1, num_parallel_reads or 1)
        if not isinstance(filenames, Dataset):
            names = filenames.ravel().tolist() if isinstance(filenames, np.ndarray) else filenames
            is_one = isinstance(names, str | bytes) or not np.iterable(names)
            filenames = [records.path_of(path) for path in ([names] if is_one else names)]

        def opened(path: Any) -> Iterator[String]:
            return map(String, records.tf_record_iterator(path))

        super().__init__(Reader(lambda: _interleaved(map(opened, filenames), width, 1)))


class Options(types.SimpleNamespace):
    """TensorFlow's settings for speed and order. They can be set, and have no effect here."""

    def __init__(self) -> None:
        groups = ("autotune", "threading", "experimental_distribute", "experimental_optimization")
        super().__init__(
            deterministic=None,
            experimental_deterministic=None,
            **{name: types.SimpleNamespace() for name in groups},
        )


def _called(function: Callable[..., Any], element: Any) -> Any:
    return function(*element) if type(element) is tuple else function(element)


def _interleaved(waiting: Iterator[Iterator[Any]], width: int, block: int) -> Generator[Any]:
    """A block from each of `width` streams in turn. The next stream takes an ended one's place."""
    turns = collections.deque(itertools.islice(waiting, width))
    while turns:
        stream, count = turns.popleft(), 0
        for element in itertools.islice(stream, block):
            count += 1
            yield element
        turns.extend([stream] if count == block else itertools.islice(waiting, 1))


class _Spool:
    """Elements in a file with no name. Several passes may read it at once."""

    def __init__(self, beside: str) -> None:
        self._file = tempfile.TemporaryFile(dir=os.path.dirname(beside) or os.curdir)  # noqa: SIM115
        self._offsets: list[int] = []
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, element: Any) -> None:
        self._offsets.append(self._file.tell())
        pickle.dump(element, self._file)

    def __iter__(self) -> Iterator[Any]:
        for offset in self._offsets:
            with self._lock:
                self._file.seek(offset)
                element = pickle.load(self._file)
            yield element


class _NumpyIterator:
    def __init__(self, elements: Iterator[Any]) -> None:
        self._elements = elements

    def __iter__(self) -> "_NumpyIterator":
        return self

    def __next__(self) -> Any:
        return map_structure(as_numpy, next(self._elements))

    next = __next__
