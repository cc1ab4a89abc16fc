"""TensorFlow Datasets' features.json, as a schema.

Nested keys are joined with "/", tensors are flattened, and a sequence's steps lie end to end. What
a Field alone cannot say is left to an Assembly.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedmill import limits
from feedmill.core.field import Field, Schema, Shape
from feedmill.core.fitting import or_missing
from feedmill.errors import warn
from feedmill.formats.sidecar import read_json
from feedmill.formats.tfrecord.assembly import Assembly, Packing
from feedmill.formats.tfrecord.tfds import MALFORMED, REMEDY
from feedmill.storage.files import File

Node = dict[str, Any]
_MOST_UNNAMED_CLASSES = 100_000
_PACKINGS: dict[str, Packing] = {"none": "none", "bytes": "bytes", "zlib": "zlib"}
# Early versions of the file give a class and its arguments. These are the later names for them.
_KINDS = {
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "ClassLabel": "classLabel",
    "Dataset": "sequence",
    "FeaturesDict": "featuresDict",
    "Image": "image",
    "LabeledImage": "image",
    "Sequence": "sequence",
    "Tensor": "tensor",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
    "Video": "video",
}


class Features(NamedTuple):
    path: str
    schema: Schema
    assemblies: dict[str, Assembly]
    if_present: Schema  # An optional feature's Field where no record lacks it.
    unknown: dict[str, str]  # Why a feature is not in the schema.


def read_features(near: File) -> Features | None:
    """None if the whole schema must be inferred from the records."""
    file = near.sibling("features.json")
    if file is None:
        return None
    features = Features(file.path, {}, {}, {}, {})
    _add(features, read_json(file, REMEDY), (), (), file, 0)
    if "" in features.unknown:
        warn(
            f"{file.path} describes something that feedmill does not know "
            f"({features.unknown['']}), so the schema is inferred from the records. Give shapes "
            "and class names with schema=."
        )
        return None
    return features._replace(schema=dict(sorted(features.schema.items())))


def _add(
    features: Features, node: Node, path: tuple[str, ...], steps: Shape, file: File, depth: int
) -> None:
    name = "/".join(path)
    try:
        if depth > limits.NESTING:
            raise ValueError(f"features nested more than {limits.NESTING} deep")
        kind, content = _kind_of(node)
        if kind in ("featuresDict", "sequence", "translation", "video"):
            for keys, lengths, child in _children(kind, content):
                _add(features, child, (*path, *keys), (*steps, *lengths), file, depth + 1)
            return
        item, packing = _item(kind, content, path, file)
        is_optional = bool(content.get("optional")) and not steps and None not in item.shape
        shape = (*steps, *item.shape)
        is_field = bool(item.encoding) or (packing in ("none", "bytes") and None not in shape[1:])
        if is_field and len(steps) < 2:
            encoding = "raw" if packing == "bytes" else item.encoding
            field = Field(item.dtype, shape, encoding=encoding, classes=item.classes)
            features.schema[name] = or_missing(field) if is_optional else field
            if features.schema[name] != field:
                features.if_present[name] = field
        elif packing == "none" and not item.encoding and (steps == (None,) and None in item.shape):
            raise ValueError("a sequence of tensors whose lengths are not stored")
        elif packing == "none" and not item.encoding and item.shape.count(None) > 1:
            raise ValueError("a tensor whose shape is not stored")
        else:
            assembly = Assembly(name, steps, item, packing, is_optional)
            features.schema[name], features.assemblies[name] = assembly.field, assembly
    except MALFORMED as error:
        features.unknown[name] = str(error) if type(error) is ValueError else repr(error)


def _kind_of(node: Node) -> tuple[str, Node]:
    if kind := next((kind for kind in _KINDS.values() if kind in node), None):
        return kind, node[kind]
    full_name = node.get("pythonClassName") or node.get("type") or "a feature of no known kind"
    own = full_name.rpartition(".")[2]
    if own not in _KINDS:
        raise ValueError(full_name)
    content = json.loads(node["jsonFeature"]["json"]) if "jsonFeature" in node else {}
    content = node.get("content", content)
    if own == "FeaturesDict" and "proto_cls" not in node:
        return "featuresDict", {"features": content}
    variable = {"variableLanguagesPerExample": own == "TranslationVariableLanguages"}
    return _KINDS[own], variable | {_camel_case(key): value for key, value in content.items()}


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def _children(kind: str, content: Node) -> Iterator[tuple[tuple[str, ...], Shape, Node]]:
    """Each with what it adds to the name and to the sequences around it."""
    if kind == "featuresDict":
        yield from (((key,), (), child) for key, child in content.get("features", {}).items())
    elif kind == "sequence":
        yield (), _shape([content.get("length", -1)]), content["feature"]
    elif kind == "video":
        shape = _shape(content.get("shape")) or (None,)
        yield (), shape[:1], {"image": content | {"shape": shape[1:]}}
    elif content.get("variableLanguagesPerExample"):
        yield from (((key,), (None,), {"text": {}}) for key in ("language", "translation"))
    else:
        yield from (((str(key),), (), {"text": {}}) for key in content["languages"])


def _shape(shape: Any) -> Shape:
    sides = shape.get("dimensions", []) if isinstance(shape, dict) else shape or []
    return tuple(None if side is None or int(side) < 0 else int(side) for side in sides)


def _item(kind: str, content: Node, path: tuple[str, ...], file: File) -> tuple[Field, Packing]:
    if kind == "text":
        return Field("int64", (None,)) if content.get("useEncoder") else Field(str), "none"
    if kind == "classLabel":
        return Field("int64", classes=_classes(content, path, file)), "none"
    if kind == "boundingBox":
        return Field("float32", (4,)), "none"
    shape = _shape(content.get("shape"))
    if kind == "image":
        dtype, shape = content.get("dtype", "uint8"), shape or (None, None, 3)
        if dtype == "float32" and shape[2:] == (1,):
            return Field(dtype, shape), "float image"
        if dtype not in ("uint8", "uint16"):
            raise ValueError(f"an image of {dtype} and shape {shape}")
        encoding = "jpeg" if content.get("encodingFormat") == "jpeg" else "png"
        return Field(dtype, shape, encoding=encoding), "none"
    packing = _PACKINGS[(content.get("encoding") or "none").lower()]
    # Audio that is decoded lazily is stored as its file.
    if content.get("lazyDecode") or content["dtype"] in ("string", "object"):
        if packing != "none":
            raise ValueError(f"bytes that are packed as {packing}")
        return Field(bytes, () if kind == "audio" else shape), packing
    return Field(content["dtype"], shape), packing


def _classes(label: Node, path: tuple[str, ...], near: File) -> list[str] | None:
    file = near.sibling("-".join(path).replace("/", ".") + ".labels.txt")
    if file is None or file.size > limits.METADATA_BYTES:
        count = int(label.get("numClasses") or 0)  # With no names, TFDS calls classes by number.
        return list(map(str, range(count))) if 0 < count <= _MOST_UNNAMED_CLASSES else None
    return [line.strip() for line in file.read().decode("utf-8-sig").split("\n") if line.strip()]
