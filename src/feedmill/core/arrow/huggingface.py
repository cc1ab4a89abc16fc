"""Hugging Face's features, which an Arrow schema holds as JSON in its metadata.

    {"info": {"features": {COLUMN: FEATURE}}}

A feature is an object with a `_type`, an object of features for a struct, or a list of one
feature. As in `datasets`, one that does not suit its column's Arrow type is ignored.
"""

import json
from typing import Any

import pyarrow as pa

from feedmill.core.field import Field, Shape

KEY = b"huggingface"
IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
ARRAY_RANKS = range(2, 6)

_ARRAYS = [f"Array{rank}D" for rank in ARRAY_RANKS]
_VALUE_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


def features_of(schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads(schema.metadata[KEY])["info"]["features"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def metadata_of(features: dict[str, Any]) -> dict[bytes, bytes]:
    return {KEY: json.dumps({"info": {"features": features}}).encode()}


def _type_of(feature: Any) -> str | None:
    name = feature.get("_type") if isinstance(feature, dict) else None
    return name if isinstance(name, str) else None


def list_parts(feature: Any) -> tuple[int | None, Any]:
    """The length that a list's feature fixes, and the feature of its items."""
    if isinstance(feature, list) and feature:
        return None, feature[0]
    if _type_of(feature) in _ARRAYS and isinstance(feature.get("shape"), list) and feature["shape"]:
        side, *rest = feature["shape"]
        return side if type(side) is int and side >= 0 else None, feature | {"shape": rest}
    return None, feature.get("feature") if _type_of(feature) else None


def struct_part(feature: Any, name: str) -> Any:
    """The feature of a struct's field. A Sequence of an object is a struct of lists."""
    if _type_of(feature) == "Sequence":
        return [struct_part(feature.get("feature"), name)]
    return feature.get(name) if isinstance(feature, dict) else None


def is_image(feature: Any, kind: pa.DataType) -> bool:
    return (
        _type_of(feature) == "Image"
        and pa.types.is_struct(kind)
        and sorted(part.name for part in kind) == ["bytes", "path"]
        and kind.field("bytes").type in (pa.binary(), pa.large_binary(), pa.binary_view())
    )


def classes_of(feature: Any, kind: pa.DataType) -> tuple[str, ...] | None:
    if _type_of(feature) != "ClassLabel" or not pa.types.is_integer(kind):
        return None
    names = feature.get("names")
    return tuple(map(str, names)) if isinstance(names, list) and names else None


def feature_of(kind: pa.DataType, field: Field) -> dict[str, Any]:
    """The feature of a column that is written with this type."""
    if kind == IMAGE:
        return {"_type": "Image"}
    if pa.types.is_nested(kind):
        # Every version of `datasets` reads a Sequence; only those since 4.0 read a List.
        name = "LargeList" if pa.types.is_large_list(kind) else "Sequence"
        length = {"length": kind.list_size} if pa.types.is_fixed_size_list(kind) else {}
        return {"feature": feature_of(kind.value_type, field), **length, "_type": name}
    if field.classes and kind == pa.int64() and len(set(field.classes)) == len(field.classes):
        return {"names": list(field.classes), "_type": "ClassLabel"}
    return {"dtype": _VALUE_NAMES.get(str(kind), str(kind)), "_type": "Value"}


def array_feature(shape: Shape, dtype: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The feature of an array, and the metadata that makes its lists an extension type."""
    name = f"Array{len(shape)}D"
    return {"shape": list(shape), "dtype": dtype, "_type": name}, {
        "ARROW:extension:name": f"datasets.features.features.{name}ExtensionType",
        "ARROW:extension:metadata": json.dumps([shape, dtype]),
    }
