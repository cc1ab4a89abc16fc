"""The columns that an Arrow schema gives: one for each leaf of its structs and maps."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedmill import limits
from feedmill.core.arrow import huggingface
from feedmill.core.field import Shape
from feedmill.errors import SchemaError, remedied_by


class Leaf(NamedTuple):
    """Where one column of a batch lies in an Arrow table."""

    names: tuple[str, ...]  # The Arrow column, then the field of each struct on the way down.
    type: pa.DataType  # Of the values at the bottom.
    sides: Shape = ()  # An axis for each list on the way down.
    classes: tuple[str, ...] | None = None
    is_image: bool = False
    is_on_request: bool = False  # Whether it comes only when `columns=` names it.

    @property
    def name(self) -> str:
        return "/".join(self.names)


def leaves_of(schema: pa.Schema, columns: Iterable[str] | None = None) -> dict[str, Leaf]:
    """The leaves that have these names, or all, in order. Refuses what no column can hold."""
    every = all_leaves(schema)
    if columns is None:
        chosen = [leaf for leaf in every if not leaf.is_on_request]
    else:
        wanted = set(columns)
        chosen = [leaf for leaf in every if leaf.name in wanted]
    counts = collections.Counter(leaf.name for leaf in chosen)
    tops = collections.Counter(schema.names)
    for leaf in chosen:
        if counts[leaf.name] > 1 or tops[leaf.names[0]] > 1:
            raise _refusal(leaf, "shares its name with another")
        if dtype_of(leaf.type) is None:
            raise _refusal(leaf, f"has the Arrow type {leaf.type!s:.200}, which no batch can hold")
        if len(leaf.sides) + 3 * leaf.is_image >= limits.RANK:
            raise _refusal(leaf, f"has lists {len(leaf.sides)} deep, more than an array has axes")
    return {leaf.name: leaf for leaf in chosen}


def all_leaves(schema: pa.Schema) -> list[Leaf]:
    """Every leaf, even those that `leaves_of` would refuse."""
    features = huggingface.features_of(schema)
    return [
        leaf
        for field in schema
        for leaf in _leaves(field.type, features.get(field.name), (field.name,), ())
    ]


def _refusal(leaf: Leaf, cause: str) -> SchemaError:
    message = f"column {leaf.name!r} {cause}. Leave it out with columns=."
    return remedied_by(SchemaError(message), "columns")


def _leaves(
    kind: pa.DataType, feature: Any, names: tuple[str, ...], sides: Shape
) -> Iterator[Leaf]:
    if isinstance(kind, pa.FixedShapeTensorType):
        shape = [kind.shape[axis] for axis in kind.permutation or range(len(kind.shape))]
        yield from _leaves(kind.value_type, None, names, (*sides, *(shape or [1])))
    elif isinstance(kind, pa.Bool8Type):
        yield Leaf(names, pa.bool_(), sides)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(kind.storage_type, feature, names, sides)
    elif types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        yield from _leaves(kind.value_type, feature, names, sides)
    elif types.is_map(kind):
        yield from _leaves(map_entries(kind), None, names, (*sides, None))
    elif is_list(kind):
        side, item = huggingface.list_parts(feature)
        side = kind.list_size if types.is_fixed_size_list(kind) else side
        yield from _leaves(kind.value_type, item, names, (*sides, side))
    elif huggingface.is_image(feature, kind):
        yield Leaf(names, pa.binary(), sides, is_image=True)
        for part in kind:
            yield Leaf((*names, part.name), part.type, sides, is_on_request=True)
    elif types.is_struct(kind) and kind.num_fields:
        for part in kind:
            inner = huggingface.struct_part(feature, part.name)
            yield from _leaves(part.type, inner, (*names, part.name), sides)
    else:
        yield Leaf(names, kind, sides, huggingface.classes_of(feature, kind))


def map_entries(kind: pa.MapType) -> pa.StructType:
    """A map is a list of these, whatever its writer called the two fields."""
    return pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])


def is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    return isinstance(kind, (*lists, pa.ListViewType, pa.LargeListViewType))


def is_spelled_out(kind: pa.DataType) -> bool:
    """Whether the values come as text, since a bare number would lose their unit or digits."""
    return bool(types.is_decimal(kind) or (types.is_temporal(kind) and not types.is_interval(kind)))


def dtype_of(kind: pa.DataType) -> Any:
    """The dtype of a Field for values of this type, or None if there is none."""
    # Not by to_pandas_dtype, which in older versions of pyarrow needs pandas.
    if types.is_floating(kind):
        return np.dtype(f"float{kind.bit_width}")
    if types.is_integer(kind) or types.is_boolean(kind):
        return np.dtype(str(kind))
    if kind in (pa.string(), pa.large_string(), pa.string_view()) or is_spelled_out(kind):
        return str
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.null()):
        return bytes
    return bytes if types.is_fixed_size_binary(kind) else None
