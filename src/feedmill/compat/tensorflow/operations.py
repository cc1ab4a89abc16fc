"""The few operations on tensors that input pipelines use."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedmill.compat.tensorflow.values import STRING, Value, as_array, as_tensor, type_name
from feedmill.kernels.codes import Array


class TensorSpec(NamedTuple):
    """The shape and type of what a generator yields. None is a length, or a rank, that varies."""

    shape: Any
    dtype: Any = np.dtype(np.float32)
    name: str | None = None


def converted(value: Any, dtype: Any) -> Array:
    """A value as an array of `dtype`, or of the type that TensorFlow would choose."""
    array = as_array(value)
    if dtype is None:
        return array
    wanted = np.dtype(dtype)
    if array.dtype != STRING and not isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)  # Python's floats, before they are rounded to float32.
    is_python_float = array.dtype.kind == "f" and not isinstance(value, np.ndarray | np.generic)
    if array.size and (
        (wanted == STRING) != (array.dtype == STRING) or (is_python_float and wanted.kind in "iub")
    ):
        raise TypeError(f"{value!r:.60} cannot become {type_name(wanted)}; tf.cast changes numbers")
    return array.astype(wanted)


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Value:
    """A tensor of its own. With `shape`, one value fills it, and more are laid out in it."""
    array = converted(value, dtype)
    if shape is not None:
        sides = _sides(shape)
        array = (
            np.broadcast_to(array.reshape(()), sides) if array.size == 1 else array.reshape(sides)
        )
    return as_tensor(array.copy())


def cast(x: Any, dtype: Any, name: str | None = None) -> Value:
    """Floats lose their fraction, and integers that do not fit wrap around."""
    array, wanted = as_array(x), np.dtype(dtype)
    if STRING in (array.dtype, wanted) and array.dtype != wanted:
        raise TypeError(
            f"cannot cast {type_name(array.dtype)} to {type_name(wanted)}; tf.io.decode_raw reads "
            "numbers from bytes, and int(x) from digits"
        )
    is_narrowed = array.dtype.kind == "c" and wanted.kind != "c"
    return as_tensor((array.real if is_narrowed else array).astype(wanted))


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Value:
    """The same values in another shape, in which one length may be -1."""
    return as_tensor(as_array(tensor).reshape(_sides(shape)))


def _sides(shape: Any) -> list[int]:
    return [int(side) for side in (shape if np.iterable(shape) else [shape])]


def expand_dims(input: Any, axis: int, name: str | None = None) -> Value:
    """With an axis of length one at `axis`."""
    return as_tensor(np.expand_dims(as_array(input), int(axis)))


def stack(values: Sequence[Any], axis: int = 0, name: str | None = None) -> Value:
    """Tensors of one shape and type along a new axis. Python's numbers take the tensors' type."""
    dtypes = {value.dtype for value in values if hasattr(value, "dtype")}
    if len(dtypes) > 1:
        names = " and ".join(sorted(map(type_name, dtypes)))
        raise TypeError(f"cannot stack {names}; give them one type with tf.cast")
    dtype = dtypes.pop() if dtypes else as_array(list(values)).dtype
    return as_tensor(np.stack([converted(value, dtype) for value in values], int(axis)))


def one_hot(
    indices: Any,
    depth: int,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Value:
    """A vector of `depth` for each index. One that is out of range gives only `off_value`."""
    numbers = as_array(indices)
    if numbers.dtype.kind not in "iu":
        raise TypeError(f"one_hot takes integers, not {type_name(numbers.dtype)}; use tf.cast")
    given = [as_array(value).dtype for value in (on_value, off_value) if value is not None]
    kind = np.dtype(dtype or next(iter(given), np.float32))
    on = converted(1 if on_value is None else on_value, kind)
    off = converted(0 if off_value is None else off_value, kind)
    vectors = np.where(numbers[..., None] == np.arange(int(depth)), on, off)
    return as_tensor(np.moveaxis(vectors, -1, -1 if axis is None else axis))


def py_function(
    func: Callable[..., Any], inp: Sequence[Any], Tout: Any, name: str | None = None
) -> Any:
    """`func(*inp)`, with its results as tensors of the types `Tout`."""
    result = func(*map(as_tensor, inp))

    def typed(value: Any, kind: Any) -> Value:
        return as_tensor(converted(value, kind.dtype if isinstance(kind, TensorSpec) else kind))

    if isinstance(Tout, TensorSpec) or not isinstance(Tout, list | tuple):
        return typed(result, Tout)
    results = () if result is None else result if isinstance(result, list | tuple) else [result]
    if len(results) != len(Tout):
        raise ValueError(f"the function gave {len(results)} values, but Tout names {len(Tout)}")
    return list(map(typed, results, Tout))
