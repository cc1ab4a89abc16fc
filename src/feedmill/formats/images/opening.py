"""From a split of the layout to a Source: its sidecar, its warnings and the images' Fields."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from feedmill.core.field import IMAGE_ENCODINGS, Field, listed
from feedmill.core.source import Source
from feedmill.errors import FormatError, warn
from feedmill.formats.images import survey
from feedmill.formats.images.division import Split
from feedmill.formats.images.gathering import gather
from feedmill.formats.images.labels import numbered_rows
from feedmill.formats.images.layout import LAYOUTS, Layout, Options
from feedmill.formats.images.manifest import Manifest, read_manifest
from feedmill.formats.images.names import SIDECAR_NAME
from feedmill.formats.images.source import ImageColumn, ImageSource
from feedmill.formats.protocol import ReadRequest, Splits
from feedmill.storage.places import PathArgument, Place


def find(
    place: Place,
    *,
    layout: str | None = None,
    labels: PathArgument | Iterable[PathArgument] | None = None,
    label: str | int | None = None,
    pattern: str | None = None,
) -> Splits:
    gathered = gather(place)
    if not len(gathered.images) and SIDECAR_NAME not in gathered.others.names:
        return {}
    if layout not in (None, *LAYOUTS) and gathered.others.has_suffix((".npy",)).any():
        return {}  # NumPy has layouts too.
    return Layout(place, gathered, Options(layout, labels, label, pattern))


def read(
    request: ReadRequest,
    *,
    layout: str | None = None,
    labels: PathArgument | Iterable[PathArgument] | None = None,
    label: str | int | None = None,
    pattern: str | None = None,
    encoding: str | None = None,
) -> Source:
    """docs/images.md describes the options, which `find` has applied by now."""
    found = request.splits
    if not isinstance(found, Layout):
        problem = "there is no image file here, such as a .png, .jpg, .bmp, .webp or .tif."
        raise FormatError(problem, request.place.path)
    if found.error:
        raise found.error
    split = dataclasses.replace(found.parts[request.split])
    manifest = _fitting_manifest(found, split, request)
    names = list(manifest.schema) if manifest else ["image", "label"]
    if manifest and layout != "unlabelled" and not (split.label_files or pattern):
        field = manifest.schema[names[1]] if names[1:] else None
        order, split.labels = numbered_rows(found.images.select(split.rows), field)
        split.keep(order)
        split.reason = f"as its sidecar {SIDECAR_NAME} says"
    else:
        _raise_or_warn(found, split, request)
    _explain(found, split, request)
    if request.damage.mode == "skip":
        _drop_broken(found, split, request)

    # An export holds pixels as they were read, whatever a copied JPEG's metadata says.
    columns = _image_columns(found, split, names[0], rotates=manifest is None)
    schema = {n: _image_field(request, found, n, own, manifest) for n, own in columns.items()}
    for name in columns.keys() & request.schema.keys():
        if request.schema[name].shape[2:] in ((), (1,)) and request.schema[name].shape[1:]:
            columns[name] = columns[name]._replace(has_one_channel=True)
    values = dict(split.columns)
    label_name = [*names, "label"][1]
    if split.labels is not None:
        values[label_name], schema[label_name] = split.labels.values, split.labels.field
    schema |= split.schema
    if "path" in (request.columns or ()):
        schema["path"] = Field(str)
    return ImageSource(columns, values, schema, label_name)


def _raise_or_warn(found: Layout, split: Split, request: ReadRequest) -> None:
    if split.refusal:
        raise split.refusal
    for fault in split.faults:
        if request.damage.mode == "list":
            request.damage.report(fault)
        else:
            warn(str(fault))
    for note in filter(None, [split.doubt, *split.notes]):
        warn(note)


def _explain(found: Layout, split: Split, request: ReadRequest) -> None:
    for note in found.notes:
        warn(note)
    own = {"layout": split.reason}
    if split.label_files:
        own["labels"] = ", ".join(dict.fromkeys(file.path for file in split.label_files))
        if not (found.pairs or split.folder_labels):
            own["layout"] = "by name: a label file names the images"
    suffix = f" of {request.split}" * (len(found) > 1)
    request.decisions.reasons |= found.reasons | {topic + suffix: own[topic] for topic in own}
    request.decisions.files_used.update(file.path for file in found.companions)


def _fitting_manifest(found: Layout, split: Split, request: ReadRequest) -> Manifest | None:
    if split.sidecar is None:
        return None
    manifest = read_manifest(split.sidecar)
    mismatch = manifest.mismatch(found.paths_inside(split))
    if mismatch and found.options.pattern is None:
        problem = f"the sidecar no longer fits: {mismatch}. "
        problem += "Restore them or, if that was meant, delete it."
        if request.damage.mode == "list":
            request.damage.report(FormatError(problem, split.sidecar.path))
        else:
            consequence = "It is ignored, so labels and order come from the names alone."
            warn(f"{split.sidecar.path}: {problem} {consequence}")
    return None if mismatch else manifest


def _image_columns(found: Layout, split: Split, name: str, rotates: bool) -> dict[str, ImageColumn]:
    columns = {name: ImageColumn(found.images.select(split.rows), rotates)}
    if found.pairs and ((masks := found.pairs.mask_of[split.rows]) >= 0).all():
        columns["mask"] = ImageColumn(found.images.select(masks), rotates, holds_masks=True)
    return columns


def _drop_broken(found: Layout, split: Split, request: ReadRequest) -> None:
    """The Source itself lacks their rows, since saved states know it so."""
    files = [column.files for column in _image_columns(found, split, "image", False).values()]
    flags = np.array([survey.are_sound(own) for own in files])
    is_sound = np.logical_and.reduce(flags)
    if count := int(np.count_nonzero(~is_sound)):
        broken = (own.select(np.flatnonzero(~ok)) for own, ok in zip(files, flags, strict=True))
        paths = listed((path for own in broken for path in own.paths()), most=3)
        problem = f"{count:,} of {len(split.rows):,} images are broken: {paths}."
        request.damage.report(FormatError(problem))
        request.damage.rows_left_out += count
        split.keep(is_sound)


def _image_field(
    request: ReadRequest, found: Layout, name: str, column: ImageColumn, manifest: Manifest | None
) -> Field:
    asked = request.schema.get(name)
    if asked and len(asked.shape) in (2, 3) and asked.dtype not in (bytes, str):
        is_encoded = asked.encoding in IMAGE_ENCODINGS
        return asked if is_encoded else dataclasses.replace(asked, encoding="png")
    if manifest:
        files = found.images.select(found.parts[request.split].rows)
        stored = manifest.schema[name]
        if stored.encoding in IMAGE_ENCODINGS and survey.total_size(files) == manifest.size:
            return stored
    else:  # All splits get one Field.
        is_used = np.zeros(len(found.images), bool)
        for split in found.parts.values():
            is_used[split.rows] = True
        rows = np.flatnonzero(is_used)
        rows = found.pairs.mask_of[rows] if found.pairs and column.holds_masks else rows
        files = found.images.select(rows[rows >= 0])
    return survey.image_field(column._replace(files=files))
