"""Finding a dataset's masks and boxes, and taking them from a row in a form that can be drawn."""

import re
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.field import Schema, is_text
from feedmill.core.ragged import Ragged
from feedmill.core.targets import targets_of
from feedmill.kernels.codes import Array
from feedmill.storage.names import shared_depth
from feedmill.tools.classes import class_names
from feedmill.tools.thumbnails import as_image

_MASK_NAME = re.compile(r"mask|segment|annotation|label", re.IGNORECASE)
_BOXES_NAME = re.compile(r"b?box(es)?$", re.IGNORECASE)
_BOX_CLASS_NAME = re.compile(r"class|label|categor|name", re.IGNORECASE)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LARGEST_FRACTION = 1.01  # Fractions are often rounded to just over 1.


class Mask(NamedTuple):
    pixels: Array  # Class numbers as (height, width, 1), or colours as (height, width, 3).
    classes: tuple[str, ...]


class Marks(NamedTuple):
    """What is drawn over one image. `boxes` are `(x0, y0, x1, y1)` in fractions of its sides."""

    masks: list[Mask]
    boxes: Array
    box_classes: list[tuple[int, str]]  # A number, which chooses the colour, and a name.
    notes: list[str]  # How the columns were understood.


class Annotations:
    """The columns that annotate an image: its targets, or else told by names and shapes."""

    def __init__(self, dataset: Dataset, image: str, box_format: str | None = None) -> None:
        self._schema = schema = dataset.schema
        self._box_format = box_format
        targets = targets_of(plan_of(dataset).requested_steps)
        self._are_targets = targets is not None
        if targets is None:
            self.masks = [name for name in schema if name != image and _is_mask(name, schema)]
            self.boxes, per_box = _box_columns(schema), list(schema)
        else:
            own = schema if image == targets.image else {}  # A map may also have dropped some.
            self.masks = [name for name in targets.masks if name in own]
            self.boxes = [name for name in own if name == targets.boxes]
            per_box = [name for name in targets.per_box if name in own]
        self.box_class = _box_class_column({n: schema[n] for n in per_box}, self.boxes)
        self.columns = [*self.masks, *self.boxes, *filter(None, [self.box_class])]

    def mask(self, name: str, pixels: Array) -> Mask:
        return Mask(_classes_or_colours(pixels), self._schema[name].classes or ())

    def marks(self, row: Mapping[str, Any], size: tuple[int, int], most_side: int) -> Marks:
        """For an image of `size`, height first, that is shown no larger than `most_side`."""
        masks, notes = [], []
        for name in self.masks:
            pixels = _mask_pixels(row[name], size)
            if pixels is not None and pixels.shape[:2] == size:
                step = max(1, min(size) // (2 * most_side))
                masks.append(self.mask(name, pixels[step // 2 :: step, step // 2 :: step]))
                notes.append(f"{name} is drawn as a mask.")
            else:
                notes.append(f"{name} is not drawn: its size is not the image's.")
        if not self.boxes:
            return Marks(masks, np.empty((0, 4)), [], notes)
        boxes, note = self._corners(row, size)
        classes = []
        if self.box_class and len(row[self.box_class]) == len(boxes):
            labels = row[self.box_class].tolist()
            names = class_names(labels, self._schema[self.box_class])
            classes = [
                (label if isinstance(label, int) else zlib.crc32(name.encode()), name)
                for label, name in zip(labels, names, strict=True)
            ]
        return Marks(masks, boxes, classes, [*notes, note])

    def _corners(self, row: Mapping[str, Any], size: tuple[int, int]) -> tuple[Array, str]:
        columns = [np.asarray(row[name], np.float64).reshape(-1) for name in self.boxes]
        if len({len(column) for column in columns}) > 1 or sum(map(len, columns)) % 4:
            return np.empty((0, 4)), "The boxes are not drawn: some lack a coordinate."
        boxes = np.stack(columns, axis=1).reshape(-1, 4)
        are_floats = self._schema[self.boxes[0]].dtype.kind == "f"
        is_relative = are_floats and not (self._are_targets or (boxes > _LARGEST_FRACTION).any())
        # A `bbox` is TFDS's if it is in fractions, and else COCO's.
        is_bbox = len(self.boxes) == 1 and "bbox" in self.boxes[0].lower()
        is_coco = is_bbox or "category_id" in self._schema
        usual = "yxyx" if is_bbox and is_relative else "xywh" if is_coco else "xyxy"
        form = "xyxy" if self._are_targets or len(self.boxes) == 4 else self._box_format or usual
        if form == "yxyx":
            boxes = boxes[:, [1, 0, 3, 2]]
        elif form == "xywh":
            boxes[:, 2:] += boxes[:, :2]
        unit = "fractions of the image" if is_relative else "pixels"
        note = f"{', '.join(self.boxes)}: drawn as {form} boxes, in {unit}."
        return (boxes if is_relative else boxes / np.tile(size[::-1], 2)), note


def _is_mask(name: str, schema: Schema) -> bool:
    field = schema[name]
    is_list_of_vectors = len(field.shape) == 2 and field.shape[0] is None and field.shape[1]
    is_image = len(field.shape) in (2, 3) and not is_list_of_vectors and not is_text(field)
    return is_image and bool(_MASK_NAME.search(name))


def _mask_pixels(value: Any, size: tuple[int, int]) -> Array | None:
    """Of a mask for each object, one that numbers the objects."""
    is_stack = isinstance(value, np.ndarray) and value.shape[1:3] == size != value.shape[:2]
    is_list = isinstance(value, Ragged) or getattr(value, "dtype", None) == np.dtype(object)
    if not (is_list or (is_stack and (len(value) not in (1, 3) or value.max() <= 1))):
        return as_image(value)
    numbers = np.zeros((*size, 1), np.int32)
    for number, layer in enumerate(map(as_image, value), 1):
        if layer is None or layer.shape[:2] != size:
            return None
        numbers[layer[..., 0] > 0.5] = number
    return numbers


def _classes_or_colours(pixels: Array) -> Array:
    if pixels.shape[2] > 2 and pixels.dtype == np.uint8 and np.ptp(pixels[..., :3], axis=2).any():
        return pixels[..., :3].copy()
    return np.rint(np.nan_to_num(pixels[..., :1].astype(np.float32))).astype(np.int64)


def _box_columns(schema: Schema) -> list[str]:
    numbers = [name for name, field in schema.items() if not is_text(field)]
    for name in numbers:
        shape = schema[name].shape
        if _BOXES_NAME.search(name) and len(shape) in (1, 2) and shape[-1] in (4, None):
            return [name]
    for name in numbers:
        corners = [name.removesuffix(_CORNERS[0]) + corner for corner in _CORNERS]
        if name == corners[0] and set(corners) <= set(numbers):
            return corners
    return []


def _box_class_column(schema: Schema, boxes: list[str]) -> str | None:
    """The list whose name is nearest to the boxes'. Class names are preferred to numbers."""

    def rank(name: str) -> tuple[bool, int, bool]:
        nearness = shared_depth([name.split("/"), boxes[0].split("/")])
        has_names = bool(schema[name].classes) or is_text(schema[name])
        return bool(_BOX_CLASS_NAME.search(name)), nearness, has_names

    lists = [
        name for name in schema if boxes and name not in boxes and len(schema[name].shape) == 1
    ]
    likely = (name for name in lists if schema[name].classes or _BOX_CLASS_NAME.search(name))
    return max(likely, key=rank, default=None)
