"""Giving the splits what label files say: their members, their labels and other columns."""

import dataclasses
import os
import unicodedata
from collections.abc import Sequence

import numpy as np

from feedmill.casting import objects
from feedmill.core import columns as ops
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, is_text, listed
from feedmill.core.ragged import Ragged, ragged
from feedmill.errors import FormatError, remedied_by
from feedmill.formats.images.annotations import Annotation
from feedmill.formats.images.division import Labels, Split, folder_classes, left_out, places_of
from feedmill.formats.images.pairs import is_mask_folder
from feedmill.formats.images.words import is_part, is_plain_list, listed_in
from feedmill.formats.split_names import same_split
from feedmill.kernels.codes import Array, offsets_of
from feedmill.storage.listing import Listing

_TAKEN_NAMES = ("image", "mask", "label", "path")


@dataclasses.dataclass
class Joiner:
    images: Listing
    splits: dict[str | None, Split]
    is_asked_for: bool
    has_mask: Array | None  # For each image, if they come in pairs.
    is_label_chosen: bool
    notes: list[str] = dataclasses.field(default_factory=list)  # About all splits.
    lists: list[Annotation] = dataclasses.field(default_factory=list)  # Those that made a split.

    def join(self, annotations: Sequence[Annotation]) -> None:
        for one in annotations:
            if one.doubtful:
                self._report_doubtful(one)
        found = [_listed_alike(one, annotations) for one in annotations if len(one.images)]
        if self.has_mask is not None and not self.is_asked_for:  # The masks are the labels.
            found = [dataclasses.replace(o, label=None) if o.is_label_guessed else o for o in found]
        found = _concatenated(found)
        own: dict[str | None, list[Annotation]] = {}
        for one in found:
            name = same_split(one.split, [*self.splits, *own]) or one.split
            own.setdefault(name, []).append(one)
        general, classes = own.pop(None, []), folder_classes(self.splits.values())
        self._divide({name: own[name] for name in own if name not in self.splits}, own)
        for name, split in self.splits.items():
            self._annotate(split, [*own.get(name, []), *general])
        self.splits = {name: split for name, split in self.splits.items() if len(split.rows)}
        if (
            len(folder_classes(self.splits.values())) == 1 < len(classes)
        ):  # Then the folders no longer branch.
            for split in self.splits.values():
                split.folder_labels = split.doubt = None

    def _report_doubtful(self, one: Annotation) -> None:
        problem = f"{len(one.doubtful):,} names fit several images, such as {one.doubtful[0]}."
        remedy = "Give the names their folders and suffixes, or open one folder alone."
        if self.is_asked_for:
            raise remedied_by(FormatError(f"{problem} {remedy}", one.file.path), "labels")
        self.notes.append(f"{one.file.path}: {problem} Those rows are not used. {remedy}")

    def _divide(
        self, new: dict[str | None, list[Annotation]], own: dict[str | None, list[Annotation]]
    ) -> None:
        """Make a split of each list that has no folder, out of the split that its images lie in."""
        made: dict[str | None, tuple[str | None, Annotation]] = {}
        for name, rivals in new.items():
            chosen = max(rivals, key=self._claim)
            rivals = [one for one in rivals if _folder(one) == _folder(chosen)]
            if not all(_are_nested(one.images, chosen.images) for one in rivals):
                names = listed((one.file.name for one in rivals), 3)
                self.notes.append(
                    f"the files {names} disagree about the split {name!r}, so no list divides the "
                    "images. Choose the lists with labels=[...]."
                )
                return
            own[name] = rivals
            origin = max(
                self.splits, key=lambda n: np.isin(chosen.images, self.splits[n].rows).sum()
            )
            # A test.csv whose own images are absent fits the training images by chance.
            is_theirs = any(
                np.isin(chosen.images, o.images).all() for o in own.get(origin, []) if origin
            )
            if name != "trainval" or origin is None:
                made |= {} if is_theirs else {name: (origin, chosen)}
        for origin in {origin for origin, _ in made.values()}:
            lists = {name: chosen for name, (source, chosen) in made.items() if source == origin}
            self._carve(origin, lists, own.get(origin, []))

    def _claim(self, one: Annotation) -> tuple[bool, bool, int, bool]:
        """Of several files about a split, the one that ranks highest says who belongs to it."""
        is_for_masks = self.has_mask is not None and is_mask_folder(os.path.basename(_folder(one)))
        return is_for_masks, is_plain_list(one.file.name), len(one.images), not one.columns

    def _carve(
        self, origin: str | None, lists: dict[str | None, Annotation], own: list[Annotation]
    ) -> None:
        whole = self.splits[origin]
        is_listed = np.isin(whole.rows, np.concatenate([one.images for one in lists.values()]))
        one = next(iter(lists.values()))
        first, is_wanted = one.file, ~is_listed
        is_wanted &= True if self.has_mask is None else self.has_mask[whole.rows]
        # A lone list of bare names may be of anything, such as the images that a model got wrong.
        is_slight = whole.folder_labels and 2 * is_listed.sum() < len(is_listed)
        is_slight = len(lists) == 1 and (is_slight or (not one.columns and is_wanted.any()))
        if origin is None and is_slight and not self.is_asked_for:
            self.notes.append(
                f"{first.path} names only {is_listed.sum():,} of {len(is_listed):,} images, so it "
                "is not used. Pass it as labels= to read those, or pass layout= to accept all."
            )
            return
        for name, one in lists.items():
            split = dataclasses.replace(
                whole, columns=dict(whole.columns), schema=dict(whole.schema), label_files=[]
            )
            split.faults, split.notes = list(whole.faults), list(whole.notes)
            places = places_of(one.images, whole.rows, len(self.images))
            places = places[places >= 0]
            split.keep(places if one.is_list else np.sort(places))
            self.splits[name] = split
            self.lists.append(one)
        if origin is not None and whole.folder_labels and not (own or self.is_asked_for):
            note = (
                f"{first.path} makes a split of {is_listed.sum():,} images that are also in the "
                f"split {origin!r}. Pass it as labels= to take them out of that, or pass "
                'layout="classes" to ignore it.'
            )
            for name in (origin, *lists):
                self.splits[name].notes.append(note)
            return
        if origin is not None:
            is_kept = ~is_listed | np.isin(whole.rows, [row for one in own for row in one.images])
            whole.keep(is_kept if is_kept.any() else ~is_kept)
            return
        del self.splits[None]
        if len(unlisted := whole.rows[is_wanted]):
            what = f"have no row in {listed({one.file.name for one in lists.values()})}"
            fault = left_out(
                self.images, unlisted, len(is_listed), what, os.path.dirname(first.path)
            )
            for name in lists:
                self.splits[name].faults.append(fault)

    def _annotate(self, split: Split, annotations: list[Annotation]) -> None:
        def places(one: Annotation) -> Array:
            return places_of(split.rows, one.images, len(self.images))

        annotations = [one for one in annotations if (places(one) >= 0).any()]
        annotations = [one for one in annotations if self._is_used(one, split, places(one))]
        # COCO's keypoints and panoptic files repeat its instances in part.
        boxes = [one for one in annotations if one.is_coco and "bbox" in one.columns]
        if instances := [one for one in boxes if "instances" in one.file.name]:
            annotations = [o for o in annotations if o is instances[0] or not _is_in(o, boxes)]
        if not annotations:
            return
        main = max(annotations, key=lambda one: (bool(one.label), (places(one) >= 0).sum()))
        if len(missing := split.rows[places(main) < 0]):
            what = "have no row here"
            split.faults.append(
                left_out(self.images, missing, len(split.rows), what, main.file.path)
            )
            split.keep(places(main) >= 0)
        annotations = [one for one in annotations if (places(one) >= 0).all()]
        labelled = [one for one in annotations if one.label]
        labelled = [one for one in labelled if not one.is_label_guessed] or labelled
        rivals = [_labels_of(one, places(one)) for one in labelled]
        giver = None
        if any(other and rivals[0] and other.shown() != rivals[0].shown() for other in rivals[1:]):
            names = listed((one.file.path for one in labelled), 3)
            problem = f"the files {names} give differing labels. Choose one with labels="
            if self.is_asked_for:
                raise remedied_by(ValueError(problem), "labels")
            split.notes.append(f"{problem}; now none of them is used.")
            annotations = [one for one in annotations if not one.label]
        elif rivals and rivals[0] and self._takes_labels(split, labelled[0], rivals[0]):
            split.labels, giver = rivals[0], labelled[0]
        for one in sorted(annotations, key=lambda one: one is not giver):
            is_consumed = one.label and not one.is_label_guessed
            self._add_columns(split, one, places(one), one.label if is_consumed else None)
        if split.label_files and (giver or not split.folder_labels or _are_parts(split)):
            split.doubt = split.refusal = None
            split.folder_labels = None if _are_parts(split) else split.folder_labels

    def _is_used(self, one: Annotation, split: Split, places: Array) -> bool:
        """Unasked, a file about some of the images must not cost the others their rows."""
        if self.is_asked_for or _is_in(one, self.lists):
            return True
        if not one.columns or (places >= 0).all():
            return bool(one.columns)
        is_most = 2 * (places >= 0).sum() >= len(places)
        if split.folder_labels is None or _are_parts(split):
            return bool(one.label or (is_most and not (one.is_list and one.split is None)))
        if not is_most or not one.label or one.is_label_guessed:
            return False
        folders = split.folder_labels._replace(values=split.folder_labels.values[places >= 0])
        labels = _labels_of(one, places[places >= 0])
        return labels is not None and labels.pairs_with(folders) is None

    def _takes_labels(self, split: Split, one: Annotation, labels: Labels) -> bool:
        folders = None if _are_parts(split) else split.folder_labels
        if folders is None:
            return True
        if one.is_label_guessed:
            return self.is_asked_for
        is_news = not (self.is_asked_for or self.is_label_chosen or split.doubt or one.is_coco)
        theirs, ours = folders.shown(), list(map(str, labels.shown()))
        if not isinstance(labels.values, Ragged) and set(ours) <= folders.used_names():
            differing = [row for row, (a, b) in enumerate(zip(theirs, ours, strict=True)) if a != b]
            if differing and not self.is_asked_for:
                example = self.images.select(split.rows[differing[:1]]).paths()[0]
                split.notes.append(
                    f"{one.file.path}: {len(differing):,} labels differ from their image's folder, "
                    f'such as that of {example}. The file is followed; layout="classes" follows '
                    "the folders."
                )
        elif is_news and not labels.pairs_with(folders):
            pairs = set(zip(theirs, ours, strict=True)) if len(ours) == len(theirs) else set()
            if pairs and all(folder in listed_in(label) for folder, label in pairs):
                return False  # It only adds further classes to some images.
            split.notes.append(
                f"{one.file.path}: its labels divide the images otherwise than their folders do, "
                f"such as {theirs[0]!r}. The file is followed; pass it as labels= to accept that, "
                'or layout="classes" to follow the folders.'
            )
        return True

    def _add_columns(self, split: Split, one: Annotation, places: Array, label: str | None) -> None:
        split.label_files += [one.file, *one.more_files]
        if one.absent:
            total = len(one.absent) + len(one.images)
            problem = f"{len(one.absent):,} of {total:,} names have no image"
            message = f"{problem}, and their rows are left out, such as {one.absent[0]!r}."
            split.faults.append(FormatError(message, one.file.path))
        for name in (name for name in one.columns if name != label):
            column, own = ops.take(one.columns[name], places), name
            if ops.are_equal(split.columns.get(name), column):
                continue
            if name in split.columns or name in _TAKEN_NAMES:
                own = f"{one.file.name.partition('.')[0]}/{name}"
            split.columns[own], split.schema[own] = column, one.schema[name]


def _is_in(one: Annotation, annotations: Sequence[Annotation]) -> bool:
    return any(one is other for other in annotations)


def _are_nested(a: Array, b: Array) -> bool:
    return int(np.isin(a, b).sum()) == min(len(a), len(b))


def _listed_alike(one: Annotation, annotations: Sequence[Annotation]) -> Annotation:
    """Where each image of one split happens to have a single box, that is a list too."""
    schema = {n: dataclasses.replace(f, shape=(None, *f.shape)) for n, f in one.schema.items()}
    if len(schema) < 2 or not any(other.schema == schema for other in annotations):
        return one
    offsets = np.arange(len(one.images) + 1)
    columns: Batch = {name: ragged(column, offsets) for name, column in one.columns.items()}
    return dataclasses.replace(one, columns=columns, schema=schema)


def _folder(one: Annotation) -> str:
    return os.path.dirname(one.file.path)


def _are_parts(split: Split) -> bool:
    return split.folder_labels is not None and all(map(is_part, split.folder_labels.used_names()))


def _concatenated(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Files with the same columns for different images of a split are parts of one table."""
    whole: list[Annotation] = []
    for one in annotations:
        for number, other in enumerate(whole):
            is_alike = one.columns and (one.split, one.schema) == (other.split, other.schema)
            if is_alike and not np.isin(one.images, other.images).any():
                whole[number] = dataclasses.replace(
                    other,
                    images=np.concatenate([other.images, one.images]),
                    columns=ops.join_batches([other.columns, one.columns]),
                    absent=other.absent + one.absent,
                    more_files=(*other.more_files, one.file),
                )
                break
        else:
            whole.append(one)
    return whole


def _labels_of(one: Annotation, places: Array) -> Labels | None:
    """Text becomes classes, and an empty cell an empty row. None if all cells are empty."""
    assert one.label
    field, column = one.schema[one.label], one.columns[one.label]
    values: Column = ops.take(column, places)
    names = None
    if is_text(field) and len(field.shape) < 2:
        texts = ops.innermost(values).ravel().tolist()
        # An accent may be spelled in two ways, which look the same and are one class.
        composed = {
            text: unicodedata.normalize("NFC", text.strip()) for text in dict.fromkeys(texts)
        }
        spelling = {form: text.strip() for text, form in composed.items()}
        texts = list(map({text: spelling[composed[text]] for text in composed}.__getitem__, texts))
        is_given = np.array(list(map(bool, texts)), bool)
        numbers, names, _ = Labels.of_texts(objects(texts)[is_given].tolist())
        if isinstance(values, Ragged):
            values = ragged(numbers, offsets_of(is_given.astype(np.int64))[values.offsets])
        elif field.shape or not is_given.all():
            values = ragged(numbers, offsets_of(is_given.reshape(len(values), -1).sum(axis=1)))
        else:
            values = numbers
        field = Field("int64", (None,) if isinstance(values, Ragged) else ())
    elif np.dtype(field.dtype).kind in "iub":
        values = ops.on_values(values, lambda array: array.astype(np.int64))
        field = dataclasses.replace(field, dtype="int64")
    if isinstance(values, Ragged) and not one.is_coco:
        if not len(values.values):
            return None
        # The empty cells are those of another split.
        is_optional = (
            isinstance(column, Ragged) and column.lengths.max() == 1 > column.lengths.min()
        )
        if is_optional and (values.lengths == 1).all():
            values, field = values.values, dataclasses.replace(field, shape=field.shape[1:])
    return Labels(values, names, field)
