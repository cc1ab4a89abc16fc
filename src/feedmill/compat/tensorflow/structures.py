"""A dataset's elements: tensors, and tuples and dicts of them."""

from collections.abc import Callable, Generator, Mapping
from typing import Any

import numpy as np

from feedmill.compat.tensorflow import values
from feedmill.compat.tensorflow.operations import TensorSpec, converted
from feedmill.compat.tensorflow.values import SparseTensor, as_tensor
from feedmill.errors import SchemaError


def map_structure(function: Callable[..., Any], *elements: Any, place: str = "") -> Any:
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
        k: map_structure(function, *(e[k] for e in elements), place=f"{place}[{k!r}]") for k in keys
    }
    if isinstance(first, Mapping):
        return parts
    return getattr(first, "_make", tuple)(parts.values())


def _keys(element: Any) -> Any:
    if isinstance(element, tuple):
        return range(len(element))
    return element.keys() if isinstance(element, Mapping) else None


def as_element(place: str, leaf: Any) -> Any:
    return leaf if leaf is None or isinstance(leaf, SparseTensor) else as_tensor(leaf)


def as_numpy(place: str, leaf: Any) -> Any:
    if isinstance(leaf, SparseTensor):
        return values.to_dense(leaf).numpy()
    return None if leaf is None else leaf.numpy()


def stacked(elements: list[Any]) -> Any:
    return map_structure(_stacked_leaves, *elements)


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


def slices(element: Any) -> Generator[Any]:
    """The element at each index of its tensors' first axis."""
    lengths: list[int] = []
    map_structure(lambda place, leaf: lengths.append((leaf.shape or (-1,))[0]), element)
    if len(set(lengths)) != 1 or lengths[0] < 0:
        found = sorted("a scalar" if length < 0 else str(length) for length in set(lengths))
        raise ValueError(f"the tensors must have a first axis of one length, but have {found}")

    def item(leaf: Any, index: int) -> Any:
        return values.sparse_item(leaf, index) if isinstance(leaf, SparseTensor) else leaf[index]

    return (
        map_structure(lambda _, leaf, index=index: item(leaf, index), element)
        for index in range(lengths[0])
    )


def as_declared(element: Any, types: Any, shapes: Any = None, place: str = "") -> Any:
    """What a generator yields, in the structure of `types`: dtypes or TensorSpecs."""
    if isinstance(types, TensorSpec):
        types, shapes = types.dtype, types.shape
    keys = _keys(types)
    if keys is None:
        array = converted(element, types)
        if not values.fits_shape(array.shape, shapes):
            raise SchemaError(f"the generator's value{place} has shape {array.shape}, not {shapes}")
        return as_tensor(array)
    if _keys(tuple(element) if isinstance(element, list) else element) != keys:
        raise SchemaError(f"the generator gave {element!r:.80}, which is not like {types!r:.80}")
    parts = {
        k: as_declared(element[k], types[k], shapes and shapes[k], f"{place}[{k!r}]") for k in keys
    }
    return parts if isinstance(types, Mapping) else tuple(parts.values())
