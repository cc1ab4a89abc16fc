"""NumPy values that stand in for tensors, and the functions that turn bytes into them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from feedmill.casting import objects
from feedmill.errors import SchemaError
from feedmill.formats.tfrecord import tensor as tensor_proto
from feedmill.kernels.codes import Array

STRING = np.dtype(object)


class Tensor(np.ndarray[Any, Any]):
    """An array that answers `.numpy()`, as do its items and the results of arithmetic on it."""

    def numpy(self) -> Any:
        plain = np.asarray(self)
        return plain if plain.ndim else plain[()]

    def set_shape(self, shape: Any) -> None:
        """Check the shape, in which None is any length."""
        if not fits_shape(self.shape, shape):
            raise ValueError(f"the tensor has the shape {self.shape}, not {shape}")

    def __truediv__(self, other: Any) -> Any:
        is_small = self.dtype.kind in "iu" and self.dtype.itemsize <= 2
        return np.true_divide(self.astype(np.float32) if is_small else self, other)

    def _is_not_in_place(self, other: Any) -> Any:
        return NotImplemented

    # `x /= 255` makes a new tensor, so a cached element is not divided again in each epoch.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = _is_not_in_place
    __ifloordiv__ = __imod__ = __ipow__ = _is_not_in_place

    def __getitem__(self, index: Any) -> Any:
        item = np.asarray(self)[index]
        return String(item) if isinstance(item, bytes) else np.asarray(item).view(Tensor)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __str__(self) -> str:
        return str(np.asarray(self))


class String(np.bytes_):  # type: ignore[misc]
    """A scalar string tensor, which is `bytes`.

    An array's buffer would hold a pointer in place of the content. NumPy takes any other subclass
    of `bytes` for a number, and its own methods drop the zero bytes at the end.
    """

    dtype: Any = STRING

    def numpy(self) -> bytes:
        return bytes(self)

    def set_shape(self, shape: Any) -> None:
        if not fits_shape((), shape):
            raise ValueError(f"the tensor is one string, not of the shape {shape}")

    def __repr__(self) -> str:
        return repr(bytes(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return String, (bytes(self),)

    item = tolist = numpy  # type: ignore[assignment]
    __str__ = __repr__


Value: TypeAlias = Tensor | String


@dataclass(eq=False)
class SparseTensor:
    """The `values` at `indices`, one row for each, of an array of shape `dense_shape`."""

    indices: Any
    values: Any
    dense_shape: Any

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dense_shape.tolist())


def fits_shape(found: tuple[int, ...], shape: Any) -> bool:
    if shape is None:
        return True
    sides = list(shape) if np.iterable(shape) else [shape]
    return len(sides) == len(found) and all(
        a in (None, b) for a, b in zip(sides, found, strict=True)
    )


def as_bytes(value: Any) -> bytes:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    hint = "; use .SerializeToString()" if hasattr(value, "SerializeToString") else ""
    hint = "; use .tobytes()" if isinstance(value, np.ndarray) and value.dtype != STRING else hint
    raise TypeError(f"expected bytes or str, not {type(value).__name__}{hint}")


def as_array(value: Any) -> Array:
    """A plain array, of the type that TensorFlow would choose."""
    if isinstance(value, bytes | str):
        return objects([as_bytes(value)]).reshape(())
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        items = [as_array(item) for item in value]
        # Whole numbers among floats take their type, where NumPy would widen both.
        floats = [item.dtype for item in items if item.dtype.kind == "f"]
        return np.stack(items, dtype=max(floats, default=None), casting="same_kind")
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        return objects([as_bytes(item) for item in array.flat]).reshape(array.shape)
    if isinstance(value, np.generic) or not isinstance(value, int | float | list | tuple):
        return array
    if array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
        return array.astype(np.int32)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def as_tensor(value: Any) -> Value:
    if isinstance(value, Tensor | String):
        return value
    if isinstance(value, bytes):
        return String(value)
    array = as_array(value)
    return String(array.item()) if array.dtype == STRING and not array.ndim else array.view(Tensor)


def filled(shape: Any, value: Any, dtype: np.dtype[Any]) -> Array:
    """An array of one value. None stands for zero, or for empty bytes."""
    if value is None:
        value = b"" if dtype == STRING else 0
    array = np.empty(shape, dtype)
    array[...] = cast_default(value, dtype).reshape(())
    return array


def cast_default(default: Any, dtype: np.dtype[Any]) -> Array:
    """A default value in the dtype of what it stands in for."""
    array = as_array(default)
    if dtype != STRING and array.dtype != STRING:
        array = np.asarray(default)
        if not array.size or dtype.kind == "f" or np.array_equal(array, array.astype(dtype)):
            return array.astype(dtype)
    if array.size and array.dtype != dtype:
        raise TypeError(f"the default value {default!r:.60} is no {type_name(dtype)}")
    return array.astype(dtype)


def type_name(dtype: np.dtype[Any]) -> str:
    return "tf.string" if dtype == STRING else f"tf.{dtype.name}"


def sparse_row(row: Array) -> SparseTensor:
    return _sparse(np.arange(len(row))[:, None], row, [len(row)])


def _sparse(indices: Array, values: Array, shape: Any) -> SparseTensor:
    places, size = np.asarray(indices, np.int64), np.asarray(shape, np.int64)
    return SparseTensor(places.view(Tensor), values.view(Tensor), size.view(Tensor))


def sparse_item(tensor: SparseTensor, index: int) -> SparseTensor:
    is_own = np.asarray(tensor.indices)[:, 0] == index
    indices, own = np.asarray(tensor.indices)[is_own, 1:], np.asarray(tensor.values)[is_own]
    return _sparse(indices, own, tensor.shape[1:])


def stack_sparse(parts: list[SparseTensor], dtype: np.dtype[Any]) -> SparseTensor:
    if not parts:
        return _sparse(np.empty((0, 2)), np.empty(0, dtype), [0, 0])
    rows = np.repeat(np.arange(len(parts)), [len(part.values) for part in parts])
    indices = np.column_stack([rows, np.concatenate([part.indices for part in parts])])
    shape = [len(parts), *np.max([part.shape for part in parts], axis=0)]
    return _sparse(indices, np.concatenate([part.values for part in parts]), shape)


def to_dense(
    sp_input: SparseTensor,
    default_value: Any = None,
    validate_indices: bool = True,
    name: str | None = None,
) -> Value:
    """A sparse tensor as an array, with `default_value` where it has no value."""
    if not isinstance(sp_input, SparseTensor):
        raise TypeError(f"to_dense takes a VarLenFeature's value, not {type(sp_input).__name__}")
    dense = filled(sp_input.shape, default_value, sp_input.dtype)
    dense[tuple(np.asarray(sp_input.indices).T)] = sp_input.values
    return as_tensor(dense)


def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: int | None = None,
    name: str | None = None,
) -> Value:
    """The numbers in each string, along a new last axis. `fixed_length` cuts or pads the bytes."""
    strings, dtype = as_array(input_bytes), np.dtype(out_type)
    if dtype.kind not in "biufc":
        raise TypeError(f"decode_raw gives numbers, not {type_name(dtype)}")
    rows = [as_bytes(row) for row in strings.flat]
    if fixed_length is not None:
        if fixed_length <= 0:
            raise ValueError(f"fixed_length must be positive, not {fixed_length}")
        rows = [row[:fixed_length].ljust(fixed_length, b"\0") for row in rows]
    sizes = sorted({len(row) for row in rows}) or [fixed_length or 0]
    if len(sizes) > 1:
        raise SchemaError(
            f"decode_raw needs strings of one length, but these have {sizes[0]} to {sizes[-1]} "
            "bytes; decode before batching, or pass fixed_length"
        )
    count, rest = divmod(sizes[0], dtype.itemsize)
    if rest:
        raise SchemaError(
            f"{sizes[0]} bytes are no whole number of {type_name(dtype)} values; "
            "pass the dtype of the array that was written"
        )
    stored = np.frombuffer(b"".join(rows), dtype.newbyteorder("<" if little_endian else ">"))
    return as_tensor(stored.astype(dtype).reshape(*strings.shape, count))


def serialize_tensor(tensor: Any, name: str | None = None) -> String:
    """An array with its dtype and shape, as the bytes of a TensorProto."""
    return String(tensor_proto.serialize_tensor(as_array(tensor)))


def parse_tensor(serialized: Any, out_type: Any, name: str | None = None) -> Value:
    """The array that `serialize_tensor` wrote, which must be of `out_type`."""
    array, dtype = tensor_proto.parse_tensor(as_bytes(serialized)), np.dtype(out_type)
    if array.dtype != dtype:
        stored = type_name(array.dtype)
        raise SchemaError(f"the tensor holds {stored}, not {type_name(dtype)}; pass {stored}")
    return as_tensor(array)
