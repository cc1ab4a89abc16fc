"""From a place to a Source: the splits, their sidecars, the labels and the images' Field."""

import contextlib
import dataclasses

import numpy as np

from feedmill.core.field import IMAGE_ENCODINGS, Field, listed
from feedmill.core.source import Source
from feedmill.errors import FormatError, warn
from feedmill.formats.images import survey
from feedmill.formats.images.labels import LAYOUTS, Rows, class_rows, layout_of, numbered_rows
from feedmill.formats.images.manifest import Manifest, read_manifest
from feedmill.formats.images.source import ImageSource
from feedmill.formats.images.tree import Folder, Tree, tree_of
from feedmill.formats.protocol import ReadRequest, Splits
from feedmill.storage.places import Place


def find(place: Place) -> Splits:
    return {name: folder.files for name, folder in tree_of(place).splits.items()}


def read(request: ReadRequest, *, layout: str | None = None) -> Source:
    """`layout` is "numbered", "classes" or "unlabelled"; by default the names tell."""
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"layout is {layout!r}; use one of {listed(LAYOUTS)}")
    tree = tree_of(request.place)
    if request.split not in tree.splits:
        problem = "there is no image file here, such as a .png, .jpg, .bmp, .webp or .tif."
        raise FormatError(problem, request.place.path)
    if strays := tree.strays:
        warn(f"{len(strays):,} images in no split's folder are left out, such as {strays[0].path}.")
    folder = tree.splits[request.split]
    manifest = _fitting_manifest(folder, request)
    names = list(manifest.schema) if manifest else ["image", "label"]
    if manifest and layout != "unlabelled":
        rows = numbered_rows(folder.items, is_labelled=len(names) > 1)
        rows = rows._replace(field=manifest.schema[names[-1]])
    else:
        rows = _rows(tree, folder, layout or layout_of(folder))
    if request.damage.mode == "skip":
        rows = _without_broken(rows)

    schema = {names[0]: _image_field(request, tree, names[0], manifest)}
    labels = None
    if rows.labels is not None:
        schema[names[1]] = rows.field
        try:
            labels = np.array(rows.labels, rows.field.dtype)
        except OverflowError as error:
            raise FormatError(f"a label is too large ({error}).", request.place.path) from None
    # An export holds pixels as they were read, whatever a copied JPEG's metadata says.
    return ImageSource(rows.files, labels, schema, rotates=manifest is None)


def _outdated(mismatch: str) -> str:
    return f"the sidecar no longer fits: {mismatch}. Restore them or, if that was meant, delete it."


def _fitting_manifest(folder: Folder, request: ReadRequest) -> Manifest | None:
    if folder.sidecar is None:
        return None
    manifest = read_manifest(folder.sidecar)
    if mismatch := manifest.mismatch(folder):
        consequence = "It is ignored, so labels and order come from the names alone."
        if request.damage.mode == "list":
            request.damage.report(FormatError(_outdated(mismatch), folder.sidecar.path))
        else:
            warn(f"{folder.sidecar.path}: {_outdated(mismatch)} {consequence}")
        return None
    return manifest


def _rows(tree: Tree, folder: Folder, layout: str | None) -> Rows:
    if layout is None:
        loose = next(item.file for item in folder.items if len(item.parts) == 1)
        raise ValueError(
            f"there are images both in folders and beside them, such as {loose.path}. Pass "
            'layout="classes" (--layout) to read only the folders, or "unlabelled" to read all'
        )
    if layout == "classes":
        return class_rows(folder, tree.splits.values(), _exported_label_fields(tree))
    return numbered_rows(folder.items) if layout == "numbered" else Rows(folder.files, None)


def _exported_label_fields(tree: Tree) -> list[Field]:
    fields: list[Field] = []
    for folder in tree.splits.values():
        with contextlib.suppress(FormatError):  # It is reported when that split is opened.
            manifest = read_manifest(folder.sidecar) if folder.sidecar else None
            if manifest and not manifest.mismatch(folder):
                fields += list(manifest.schema.values())[1:]
    return fields


def _without_broken(rows: Rows) -> Rows:
    broken = survey.broken(rows.files)
    if not broken:
        return rows
    paths = listed((file.path for file in rows.files if file in broken), most=3)
    warn(f"{len(broken):,} of {len(rows.files):,} images are broken and left out: {paths}.")
    kept = [row for row, file in enumerate(rows.files) if file not in broken]
    labels = None if rows.labels is None else [rows.labels[row] for row in kept]
    return Rows([rows.files[row] for row in kept], labels, rows.field)


def _image_field(request: ReadRequest, tree: Tree, name: str, manifest: Manifest | None) -> Field:
    asked = request.schema.get(name)
    if asked and len(asked.shape) in (2, 3) and asked.dtype not in (bytes, str):
        is_encoded = asked.encoding in IMAGE_ENCODINGS
        return asked if is_encoded else dataclasses.replace(asked, encoding="png")
    if manifest is None:
        files = [file for folder in tree.splits.values() for file in folder.files]
        return survey.image_field(files, rotates=True)
    size = sum(file.size for file in survey.present(request.files))
    if size == manifest.size and manifest.schema[name].encoding in IMAGE_ENCODINGS:
        return manifest.schema[name]
    return survey.image_field(request.files, rotates=False)  # They were edited, or came as bytes.
