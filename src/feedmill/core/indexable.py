"""`from_indexable`: anything with `__len__` and `__getitem__` as a Dataset."""

import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedmill.core.columns import Batch, as_batch, as_column
from feedmill.core.dataset import Dataset
from feedmill.core.field import Field, Schema, checked_schema, listed, require_columns
from feedmill.core.fitting import field_of, fit_batch, missing_rows, widened
from feedmill.core.in_memory import fingerprint_of_rows
from feedmill.core.reseeding import is_reseeding, reseeded
from feedmill.core.rows import as_numpy, column_for, lists_of
from feedmill.core.source import Source, digest
from feedmill.errors import RowError, SchemaError
from feedmill.kernels.codes import Ints

_SAMPLE_ROWS = 32
_SAMPLE_BYTES = 64 << 20


def from_indexable(
    obj: Any,
    *,
    columns: str | Iterable[str] | None = None,
    schema: Mapping[str, Field] | None = None,
) -> Dataset:
    """A Dataset over a PyTorch or Hugging Face dataset, an HDF5 array or file, a list or the like.

    An item is a dict, or a tuple or single value that `columns` names. Nothing is copied, but a few
    rows are read now to find the Fields that `schema` does not give.

    >>> from_indexable([([1, 2], "a"), ([3], "b")], columns=["ids", "name"])
    <Dataset of 2 rows; 'ids': int64[None], 'name': str>
    """
    if isinstance(obj, str | bytes | os.PathLike):
        raise TypeError("from_indexable takes an object; to read a path, use open()")
    if hasattr(obj, "iloc") or (hasattr(obj, "__arrow_c_stream__") and not _reads_many(type(obj))):
        raise TypeError("a table's index is not its rows' numbers; use from_arrays() for it")
    if not (hasattr(obj, "__len__") and hasattr(obj, "__getitem__")):
        raise TypeError(
            f"from_indexable needs __len__ and __getitem__, which {type(obj).__name__} lacks. "
            "Save a stream's rows with write(), and open those."
        )
    names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if names is not None and not 0 < len(names) == len({n for n in names if isinstance(n, str)}):
        raise ValueError(f"columns must be one or more different names, not {names!r:.60}")
    return Dataset(_IndexableSource(obj, names, checked_schema(schema)))


class _IndexableSource(Source):
    def __init__(self, obj: Any, names: list[str] | None, asked: Schema) -> None:
        self._object = obj
        self._is_group = isinstance(obj, Mapping) and isinstance(next(iter(obj), None), str)
        self._names = names or (list(obj) if self._is_group else None)
        self._length = _common_length(obj, self._names or []) if self._is_group else len(obj)
        self._narrowed: dict[tuple[str, ...], Any] = {}
        self.schema = asked  # Until the sample tells the rest.
        sample = self._sample()
        require_columns(asked, sample)
        self.schema = {
            name: asked.get(name) or _declared(obj, name, list(sample), _field_of(name, values))
            for name, values in sample.items()
        }
        rows = len(next(iter(sample.values())))
        self._row_size = _size_of(sample) // max(1, rows)

    def _sample(self) -> dict[str, Any]:
        if not self._length and not (self._is_group or _is_array(self._object)):
            if not self.schema:
                raise ValueError("there are no rows to tell the columns from; pass schema=")
            return {name: [] for name in self.schema}
        size = _size_of(self._fetch(np.arange(min(1, self._length)), self._names))
        count = min(self._length, _SAMPLE_ROWS, 2 + _SAMPLE_BYTES // max(1, size))
        return self._fetch(np.linspace(0, self._length - 1, count).astype(np.int64), self._names)

    def __len__(self) -> int:
        return self._length

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        schema = {name: self.schema[name] for name in columns}
        if not len(indices):
            return {name: missing_rows(field, 0) for name, field in schema.items()}
        fetched = self._fetch(indices, columns)
        try:
            batch = as_batch({n: column_for(fetched[n], field) for n, field in schema.items()})
            return fit_batch(batch, schema, len(indices))
        except RowError as error:
            remedy = "Pass a Field that holds every row in schema=, with None for what varies."
            raise SchemaError(f"row {indices[error.row]}: {error} {remedy}") from None
        except TypeError as error:
            raise SchemaError(f"among the rows {listed(indices.tolist())}: {error}") from None

    def _fetch(self, indices: Ints, columns: Sequence[str] | None) -> dict[str, Any]:
        """A list or array of values for each column."""
        if self._is_group:
            fetched = {name: _items(self._object[name], indices) for name in columns or ()}
        else:
            fetched = self._as_columns(_items(self._reading(columns), indices), indices)
            require_columns(columns or (), fetched)
        return {name: self._as_numpy(name, fetched[name]) for name in columns or fetched}

    def _as_numpy(self, name: str, values: Any) -> Any:
        if isinstance(values, np.ndarray) and values.dtype != object:
            return values
        field = self.schema.get(name)
        return as_numpy(list(values), field.shape[2] if field and len(field.shape) == 3 else None)

    def _reading(self, columns: Sequence[str] | None) -> Any:
        """The object, or a form of it that decodes only these columns."""
        if columns is None or not _is_plain_huggingface(self._object):
            return self._object
        key = tuple(columns)
        if key not in self._narrowed:
            outer = [n for n in self._object.column_names if any(_is_in(c, n) for c in columns)]
            self._narrowed[key] = self._object.select_columns(outer) if outer else self._object
        return self._narrowed[key]

    def _as_columns(self, items: Any, indices: Ints) -> dict[str, Any]:
        if isinstance(items, np.ndarray):
            if items.dtype.names:
                return {name: np.ascontiguousarray(items[name]) for name in items.dtype.names}
            if self._names and len(self._names) == 1:
                return {self._names[0]: items}
        rows = [self._as_row(item, row) for item, row in zip(items, indices.tolist(), strict=True)]
        if not rows:
            raise TypeError("an array needs a name, as in columns='x'")
        try:
            return lists_of(rows)
        except RowError as error:
            raise error.at(None, int(indices[error.row])) from None

    def _as_row(self, item: Any, row: int) -> dict[str, Any]:
        names = self._names
        if isinstance(item, Mapping):
            return _flattened(item)
        if names is None:
            if hasattr(item, "_asdict"):
                return _flattened(item._asdict())
            example = '["image", "label"]' if isinstance(item, tuple) else '"x"'
            raise TypeError(
                f"row {row} is a {type(item).__name__}, not a dict, so its values need names, "
                f"as in columns={example}"
            )
        is_several = isinstance(item, tuple) or (isinstance(item, list) and len(names) > 1)
        values = item if is_several else [item]
        if len(values) != len(names):
            raise SchemaError(
                f"row {row} has {len(values)} values, but columns= names {len(names)}: "
                f"{listed(names)}. Name each, and leave some out with select_columns()."
            )
        return dict(zip(names, values, strict=True))

    def fingerprint(self) -> bytes:
        parts = [self._object[name] for name in self.schema] if self._is_group else [self._object]
        if all(_is_array(p) or type(p) in (list, tuple) or _is_plain_huggingface(p) for p in parts):
            return fingerprint_of_rows(self)
        # Other objects may augment at random, so their rows cannot tell them again.
        return digest(b"indexable", repr((self._length, sorted(self.schema))).encode())

    def stored_row_size(self) -> int:
        return self._row_size

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_object": _picklable(self._object), "_narrowed": {}}


def _is_instance(value: Any, module: str, *names: str) -> bool:
    """Without importing the module: if nobody has, there is no such object."""
    kinds = (getattr(sys.modules.get(module), name, None) for name in names)
    return any(isinstance(kind, type) and isinstance(value, kind) for kind in kinds)


def _is_array(obj: Any) -> bool:
    return isinstance(obj, np.ndarray) or _is_instance(obj, "h5py", "Dataset")


def _is_plain_huggingface(obj: Any) -> bool:
    """A transform may need any column, and may be random."""
    return _is_instance(obj, "datasets", "Dataset") and obj.format["type"] != "custom"


def _is_in(column: str, outer: str) -> bool:
    return column == outer or column.startswith(outer + "/")


def _items(obj: Any, indices: Ints) -> Any:
    """A list of the items, or an array of them."""
    if _is_array(obj):
        # HDF5 takes rising indices only, and is much quicker at a slice.
        rows, at = np.unique(indices, return_inverse=True)
        first, last = rows[[0, -1]].tolist() if len(rows) else (0, -1)
        array = obj[first : last + 1] if last - first < 2 * len(rows) else obj[rows]
        return array[at if len(array) == len(rows) else indices - first]
    if _reads_many(type(obj)) and (_is_plain_huggingface(obj) or not is_reseeding()):
        items = obj.__getitems__(indices.tolist())
        if isinstance(items, list) and len(items) == len(indices):  # Some collate instead.
            return items
    items = []
    for row in reseeded(indices.tolist(), indices):
        try:
            item = obj[row]
        except StopIteration as error:  # A loop further up would take it for the end of the data.
            raise RuntimeError(f"row {row} of {type(obj).__name__} raised StopIteration") from error
        except Exception as error:
            error.add_note(f"Raised by {type(obj).__name__} for row {row}.")
            raise
        items.append(dict(item) if isinstance(item, dict) else item)
    return items


def _reads_many(kind: type) -> bool:
    """An inherited `__getitems__` would pass over a subclass's own `__getitem__`."""
    for base in kind.__mro__:
        if "__getitems__" in vars(base) or "__getitem__" in vars(base):
            return callable(vars(base).get("__getitems__"))
    return False


def _flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}/{inner}": item for inner, item in _flattened(value).items()}
        else:
            flat[str(name)] = value
    return flat


def _common_length(group: Mapping[str, Any], names: Sequence[str]) -> int:
    lengths = {}
    for name in names:
        if name not in group:
            require_columns([name], group)
        member = group[name]
        is_rows = getattr(member, "shape", None) != () and not isinstance(member, Mapping | str)
        if not is_rows or _is_instance(member, "datasets", "Dataset"):
            raise TypeError(
                f"{name!r} is not a column of values. Pass the one member that you mean, or "
                f"choose among {listed(group)} with columns=."
            )
        lengths[name] = len(member)
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name!r} has {length:,}" for name, length in lengths.items())
        raise SchemaError(f"all columns must be equally long, but {found}; choose with columns=")
    return lengths[names[0]]


def _size_of(sample: Mapping[str, Any]) -> int:
    values = (value for column in sample.values() for value in column)
    return sum(getattr(v, "nbytes", 0) or sys.getsizeof(v) for v in values)


def _field_of(name: str, values: Any) -> Field:
    try:
        if isinstance(values, list) and values and all(isinstance(v, np.ndarray) for v in values):
            return functools.reduce(widened, {field_of(as_column(v[None])) for v in values})
        return field_of(as_column(values))
    except (TypeError, SchemaError) as error:
        raise SchemaError(
            f"column {name!r}: {error}. Convert its values, or leave it out with columns=."
        ) from None


def _declared(obj: Any, name: str, names: list[str], field: Field) -> Field:
    """The Field, with what the object itself says about class names and lengths."""
    classes = None
    if _is_plain_huggingface(obj):
        feature = obj.features.get(name)
        if hasattr(feature, "feature"):
            if getattr(feature, "length", -1) == -1:
                field = dataclasses.replace(field, shape=(None, *field.shape[1:]))
            feature = feature.feature
        classes = getattr(feature, "names", None)
    # A subclass or a target_transform may have renumbered the labels.
    elif type(obj).__module__.startswith("torchvision.") and names[1:] == [name]:
        is_changed = getattr(obj, "target_transform", None) is not None
        classes = None if is_changed or field.shape else getattr(obj, "classes", None)
    is_labels = classes is not None and np.dtype(field.dtype).kind in "iu"
    return dataclasses.replace(field, classes=classes) if is_labels else field


def _picklable(obj: Any) -> Any:
    if _is_instance(obj, "h5py", "Dataset", "Group"):
        return _Hdf5Address(os.path.abspath(obj.file.filename), obj.name)
    if type(obj) is dict:
        return {name: _picklable(member) for name, member in obj.items()}
    return obj


@dataclasses.dataclass
class _Hdf5Address:
    """h5py's objects cannot be pickled, so this is, and it unpickles as the object."""

    path: str
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_hdf5, (self.path, self.name)


def _open_hdf5(path: str, name: str) -> Any:
    return importlib.import_module("h5py").File(path, "r")[name]
