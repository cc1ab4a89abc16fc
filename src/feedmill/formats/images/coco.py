"""COCO's JSON: a list of images, one of annotations that point to them, and one of categories."""

import json
import re
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from feedmill.casting import objects
from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema
from feedmill.core.ragged import ragged
from feedmill.errors import FormatError
from feedmill.kernels.codes import offsets_of
from feedmill.storage.cache import CacheEntry
from feedmill.storage.files import File

NAME_COLUMN = "file_name"
_FIRST_KEYS = re.compile(
    r'\s*\{.*"(images|annotations|categories|licenses)"\s*:\s*\[\s*[]{]', re.DOTALL
)
_CACHED_BYTES = 4 << 20  # Most of a large file is polygons, which take long to parse.
# Each annotation's key, and the column that it becomes.
_COLUMNS = {
    "bbox": ("bbox", Field("float32", (None, 4))),
    "category_id": ("category_id", Field("int64", (None,))),
    "area": ("area", Field("float32", (None,))),
    "iscrowd": ("iscrowd", Field("int64", (None,))),
    "caption": ("caption", Field(str, (None,))),
}


def looks_like_coco(head: str) -> bool:
    return _FIRST_KEYS.match(head) is not None


def read_coco(file: File, text: Callable[[], str]) -> tuple[Batch, Schema]:
    """A row for each image. `label` numbers the categories from 0, in the order of their ids."""
    try:
        if file.size < _CACHED_BYTES:
            return _columns(_essentials(json.loads(text())))
        entry = CacheEntry([file], "coco", version=1)
        kept = entry.get_or_compute(lambda: json.dumps(_essentials(json.loads(text()))).encode())
        return _columns(json.loads(bytes(kept)))
    except json.JSONDecodeError as error:
        problem = f"the JSON is damaged at line {error.lineno}: {error.msg}. Download it again."
    except KeyError as error:
        problem = f"this is not COCO's JSON, or a part is missing: {error} is not there."
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        problem = f"this is not COCO's JSON, with its lists of images and annotations ({error})."
    raise FormatError(problem, file.path)


def _essentials(content: dict[str, Any]) -> dict[str, Any]:
    images, notes = content["images"], content.get("annotations") or []
    row_of = {image["id"]: row for row, image in enumerate(images)}
    if len(row_of) < len(images):
        raise ValueError("two images have one id")
    if unknown := [note["image_id"] for note in notes if note["image_id"] not in row_of]:
        raise ValueError(f"{len(unknown):,} annotations are of no image, such as id {unknown[0]!r}")
    if notes and "segments_info" in notes[0]:  # The panoptic files nest them.
        notes = [part | {"image_id": n["image_id"]} for n in notes for part in n["segments_info"]]
    # Every annotation must have a box if any has. The figures that go with one are optional.
    keys = [key for key in _COLUMNS if any(key in note for note in notes)]
    keys = [k for k in keys if k not in ("area", "iscrowd") or all(k in note for note in notes)]
    if content.get("annotations") == [] and content.get("categories"):
        keys = ["bbox", "category_id"]  # Nothing is in these images.
    return {
        "names": [
            image.get(NAME_COLUMN) or image["coco_url"].rpartition("/")[2] for image in images
        ],
        "ids": list(row_of),
        "categories": sorted(
            (int(c["id"]), str(c["name"])) for c in content.get("categories") or []
        ),
        "rows": [row_of[note["image_id"]] for note in notes],
        "values": {key: [note[key] for note in notes] for key in keys},
    }


def _columns(kept: dict[str, Any]) -> tuple[Batch, Schema]:
    rows = np.array(kept["rows"], np.int64)
    order = np.argsort(rows, kind="stable")
    offsets = offsets_of(np.bincount(rows, minlength=len(kept["names"])))
    batch: Batch = {NAME_COLUMN: objects(list(map(str, kept["names"])))}
    schema = {NAME_COLUMN: Field(str)}
    for key, values in kept["values"].items():
        name, field = _COLUMNS[key]
        array = (
            objects(list(map(str, values))) if field.dtype is str else np.array(values, field.dtype)
        )
        array = array if values else array.reshape(0, *cast(tuple[int, ...], field.shape[1:]))
        if array.shape[1:] != field.shape[1:]:
            raise ValueError(f"a {key} is {values[0]!r:.60}")
        if key == "category_id":
            labels, classes = array, None
            if kept["categories"]:
                ids, classes = zip(*kept["categories"], strict=True)
                if unknown := np.setdiff1d(array, ids).tolist():
                    raise ValueError(f"no category has the id {unknown[0]}")
                labels = np.searchsorted(ids, array)
            batch["label"] = ragged(labels[order], offsets)
            schema["label"] = Field("int64", (None,), classes=classes)
        batch[name], schema[name] = ragged(array[order], offsets), field
    # Where an image has just one category and no box, the file classifies.
    if "label" in batch and "bbox" not in batch and (np.diff(offsets) == 1).all():
        for name in ("label", "category_id"):
            batch[name] = batch[name].values
            schema[name] = Field("int64", classes=schema[name].classes)
    if all(isinstance(number, int) for number in kept["ids"]):
        batch["image_id"], schema["image_id"] = np.array(kept["ids"], np.int64), Field("int64")
    return batch, schema
