"""From a place to its splits with their labels. It goes by names, and opens no image.

gathering    which files are the images
pairs        which of them are masks
tree         the splits and the classes that the folders give, unless a pattern does
joining      what label files add to those, or change
labels       the classes' numbers
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias, cast

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.field import Field, listed
from feedmill.errors import FeedmillError, FormatError, remedied_by
from feedmill.formats import sampling
from feedmill.formats.images import label_files, tree
from feedmill.formats.images.annotations import Annotation, Context, annotations_in
from feedmill.formats.images.division import Labels, Split, left_out
from feedmill.formats.images.doubts import doubts_about
from feedmill.formats.images.gathering import Gathered, folders_as_named
from feedmill.formats.images.joining import Joiner
from feedmill.formats.images.labels import Numbering, are_numbered, numbered_rows
from feedmill.formats.images.manifest import read_manifest
from feedmill.formats.images.matching import NameIndex
from feedmill.formats.images.names import SIDECAR_NAME
from feedmill.formats.images.pairs import Pairs, find_pairs, masks_among_images
from feedmill.formats.patterns import captured_column, match_paths
from feedmill.formats.protocol import AnnotatedSplits
from feedmill.formats.split_names import split_in
from feedmill.kernels.codes import Ints
from feedmill.storage.files import File
from feedmill.storage.listing import Listing, Parts
from feedmill.storage.places import PathArgument, Place

LAYOUTS = ("numbered", "classes", "unlabelled", "pairs")
# For each split its folders, by their numbers in the listing, with their paths inside the split.
_FoldersBySplit: TypeAlias = dict[str | None, dict[int, Parts]]


@dataclasses.dataclass(frozen=True)
class Options:
    layout: str | None = None
    labels: PathArgument | Iterable[PathArgument] | None = None
    label: str | int | None = None
    pattern: str | None = None
    lists_divide: bool = True


class Layout(AnnotatedSplits):
    """How a place's images divide. What goes wrong is kept in `error`, for reading to raise.

    That is because the images may yet turn out to lie beside other data, which is meant.
    """

    def __init__(self, place: Place, gathered: Gathered, options: Options) -> None:
        super().__init__()
        self.place, self.options = place, options
        self.images, self._others, self.reasons = gathered
        self.parts: dict[str | None, Split] = {}
        self.pairs: Pairs | None = None
        self.notes: list[str] = []  # For warnings, whichever split is read.
        self.error: Exception | None = None
        self._used: list[File] = []
        self._has_list = False
        self._stands_alone = False  # Whether the folders give one set that needs no label file.
        self._roots: dict[str | None, Parts] = {}
        try:
            self._work_out()
        except (FeedmillError, ValueError, FileNotFoundError) as error:
            self.error = error
            self.parts = self.parts or {None: Split(np.arange(len(self.images)))}
        self.companions = self._used
        for name, split in self.parts.items():
            # A list in all but its type, which spares making a million Files.
            self[name] = cast(list[File], self.images.select(self._with_masks(split.rows)))

    def without_split(self) -> "Layout":
        """One set of class folders, or of loose images, can be read whole whatever lists say."""
        if not (self._stands_alone and "lists" in self.reasons):
            return self
        options = dataclasses.replace(self.options, lists_divide=False)
        whole = Layout(self.place, Gathered(self.images, self._others, {}), options)
        split = next(iter(whole.parts.values()))
        if len(self) > 1 or len(split.rows) > sum(map(len, self.values())):
            layout = "classes" if split.folder_labels else "unlabelled"
            whole.notes.append(
                f"{self.place.path}: the images are read as one set, though there are lists for "
                f"{listed(self)}, which may also number the classes otherwise. Choose one with "
                f'split=, or accept the folders alone with layout="{layout}".'
            )
        return whole

    def _with_masks(self, rows: Ints) -> Ints:
        masks = self.pairs.mask_of[rows] if self.pairs else rows[:0]
        return np.concatenate([rows, masks[masks >= 0]])

    def _work_out(self) -> None:
        layout = self.options.layout
        if layout is not None and layout not in LAYOUTS:
            raise ValueError(f"layout is {layout!r}; use one of {listed(LAYOUTS)}")
        captured = self._apply_pattern()
        if self.options.pattern is not None and not len(self.images):
            return
        folders, shard = folders_as_named(self.images.folders, keeps_shards=layout == "classes")
        if shard:
            self.reasons["shards"] = (
                f"archives such as {shard} are pieces of one set, so are no classes"
            )
        sidecars = self._others.select(np.flatnonzero(self._others.names == SIDECAR_NAME))
        exports = {
            folders[n]: f for n, f in zip(sidecars.folder_of.tolist(), sidecars, strict=True)
        }
        is_open = layout is None and not exports  # Whether anything may be found out unasked.
        if layout == "pairs" or (is_open and "label" not in captured):
            self.pairs = find_pairs(self.images, folders, layout == "pairs")
        rows = self.pairs.images if self.pairs else np.arange(len(self.images))
        self._divide(rows, self.pairs.folders if self.pairs else folders, exports, captured)
        has_mask = self.pairs.mask_of >= 0 if self.pairs else None
        if len(self.parts) == 1 and not self.pairs and self.options == Options():
            (only,) = self.parts.values()
            depth = max((len(folders[n]) for n in self._folders_of(rows)), default=0)
            is_loose = depth <= self.place.is_archive or None not in self.parts
            self._stands_alone = is_loose or bool(only.folder_labels)
        is_undivided = None in self.parts
        is_asked, is_chosen = self.options.labels is not None, self.options.label is not None
        joiner = Joiner(self.images, self.parts, is_asked, has_mask, is_chosen)
        is_wanted = is_chosen or (is_open and "label" not in captured)
        if joiner.is_asked_for or is_wanted or layout == "pairs":
            found = list(self._annotations(rows, folders))
            if not self.options.lists_divide:
                found = [dataclasses.replace(one, split=None) for one in found]
            joiner.join(found)
            self._take_over(joiner)
        if self.pairs:
            self._keep_pairs(self.pairs)
        follows_files = joiner.is_asked_for or (is_undivided and bool(joiner.lists))
        numbering = Numbering(
            self._exported_label_fields,
            self._class_files,
            keeps_folder_numbers=not (
                joiner.is_asked_for or self.options.label or (follows_files and self._has_list)
            ),
            follows_class_file=follows_files,
        )
        numbering.settle(self.parts.values())
        for name, split in () if joiner.is_asked_for or self.options.label else self.parts.items():
            split.notes += doubts_about(split, name, self.parts.values())
        if numbering.file:
            self._used.append(numbering.file)
            self.reasons["classes"] = numbering.file.path

    def _apply_pattern(self) -> dict[str, list[str]]:
        """Keep the images that fit, and return what is captured from each."""
        pattern = self.options.pattern
        if pattern is None:
            return {}
        paths = self.images.paths()
        rows, captured = match_paths(pattern, paths)
        if clash := captured.keys() & {"image", "mask", "path"}:
            raise ValueError(f"pattern captures {listed(clash)}, which is taken; use another name")
        # A pattern may be meant to choose folders, but a file that slips through is a surprise.
        is_beside = np.isin(self.images.folder_of, self.images.folder_of[rows])
        total, is_beside[rows] = int(is_beside.sum()), False
        if captured and is_beside.any():
            what = f"do not fit pattern={pattern!r}"
            fault = left_out(self.images, np.flatnonzero(is_beside), total, what, self.place.path)
            self.notes.append(str(fault))
        self.images = self.images.select(rows)
        return captured

    def _divide(
        self,
        rows: Ints,
        folders: list[Parts],
        exports: dict[Parts, File],
        captured: dict[str, list[str]],
    ) -> None:
        """Make the splits, with the classes of their folders and the captured columns."""
        # A name that is captured as a column, such as `train` among labels, means nothing else.
        taken = {text for name in captured if name != "split" for text in captured[name]}
        folders = [tuple(name for name in parts if name not in taken) for parts in folders]
        if "split" in captured:
            below = self._divide_by_capture(rows, folders, captured["split"])
        else:
            below = self._divide_by_folders(rows, folders, exports)
        trees = {name: set(own.values()) for name, own in below.items()}
        levels = tree.class_levels(trees, self.options.layout == "classes")
        for name, split in self.parts.items():
            if "label" in captured:
                split.reason = f"pattern: the paths give {listed(captured)}"
            else:
                self._label_by_names(split, below[name], levels[name])
        for name in (name for name in captured if name != "split"):
            column, field = captured_column(name, captured[name])
            for split in self.parts.values():
                if name == "label":
                    split.labels = Labels(column[split.rows], None, field)
                else:
                    split.columns[name], split.schema[name] = column[split.rows], field

    def _folders_of(self, rows: Ints) -> list[int]:
        numbers: list[int] = np.flatnonzero(np.bincount(self.images.folder_of[rows])).tolist()
        return numbers

    def _divide_by_folders(
        self, rows: Ints, folders: list[Parts], exports: dict[Parts, File]
    ) -> _FoldersBySplit:
        used, below = self._folders_of(rows), _FoldersBySplit()
        self._roots = tree.split_roots({folders[n] for n in used}, exports, self.place.is_archive)
        is_stray = np.ones(len(rows), bool)
        for name, root in self._roots.items():
            depth = len(root)
            below[name] = {n: folders[n][depth:] for n in used if folders[n][:depth] == root}
            is_inside = np.isin(self.images.folder_of[rows], list(below[name]))
            self.parts[name] = Split(rows[is_inside], sidecar=exports.get(root))
            is_stray &= ~is_inside
        if len(files := self.images.select(rows[is_stray])):
            self.notes.append(
                f"{len(files):,} images in no split's folder are left out, such as {files[0].path}."
            )
        return below

    def _divide_by_capture(
        self, rows: Ints, folders: list[Parts], texts: list[str]
    ) -> _FoldersBySplit:
        places, names, _ = Labels.of_texts(texts)
        below = _FoldersBySplit()
        for place, name in enumerate(names or ()):
            if len(own := rows[places[rows] == place]):
                self.parts[name], below[name] = Split(own), {}
                for number in self._folders_of(own):
                    levels = (n + 1 for n, folder in enumerate(folders[number]) if name in folder)
                    below[name][number] = folders[number][next(levels, 0) :]
        return below

    def _label_by_names(
        self, split: Split, folders: dict[int, Parts], classes: tree.Classes
    ) -> None:
        layout, files, level = self.options.layout, self.images.select(split.rows), classes.level
        split.reason = f"unlabelled: {classes.reason}"
        if layout == "unlabelled":
            split.reason = "unlabelled, as asked"
        elif layout == "numbered" or (
            level is None and not self.pairs and are_numbered(files.names, bool(split.sidecar))
        ):
            split.reason = "numbered: the names are ROW-LABEL"
            try:
                order, split.labels = numbered_rows(files, Field("int64"))
                split.keep(order)
            except FormatError as error:
                split.refusal = error
        elif level is not None:
            split.reason, split.doubt = f"classes: {classes.reason}", classes.doubt
            self._label_by_folders(split, folders, level)
        elif not self.pairs:
            split.doubt = classes.doubt or (None if self.options.pattern else _two_splits(files))
        if layout is None and not self.pairs and (mask := masks_among_images(_some_names(files))):
            split.notes.append(
                f'{mask} is named as a mask, but is read as an image. Pass layout="pairs" to '
                "join it to its image, or another layout= to accept it."
            )

    def _label_by_folders(self, split: Split, folders: dict[int, Parts], level: int) -> None:
        named = {number: parts[level] for number, parts in folders.items() if parts[level:]}
        classes = Labels.of_texts(list(named.values()))
        places = np.full(len(self.images.folders), -1, np.int64)
        places[list(named)] = ops.innermost(classes.values)
        values = places[self.images.folder_of[split.rows]]
        loose = self.images.select(split.rows[values < 0])
        if self.pairs and (len(loose) or len(set(named.values())) == len(values)):
            return  # A folder for each pair is no class.
        if len(loose) and self.options.layout is None:
            message = (
                f"there are images both in folders and beside them, such as {loose[0].path}. Pass "
                'layout="classes" (--layout) to read only the folders, or "unlabelled" to read all'
            )
            split.refusal = remedied_by(ValueError(message), "layout")
            return
        split.folder_labels = classes._replace(values=values)
        if len(loose):
            split.notes.append(
                f"{len(loose):,} images in no class's folder are left out, such as {loose[0].path}."
            )
            split.keep(values >= 0)

    def _keep_pairs(self, pairs: Pairs) -> None:
        """A split with no mask at all keeps its images, as a competition's test set needs."""
        for split in self.parts.values():
            if (has_mask := pairs.mask_of[split.rows] >= 0).any():
                split.reason = f"pairs: {pairs.reason}"
                if len(lone := split.rows[~has_mask]):
                    what, path = "have no mask", self.place.path
                    split.faults.append(left_out(self.images, lone, len(has_mask), what, path))
                    split.keep(has_mask)
                if len(lone := pairs.lone_masks):
                    problem = f"{len(lone):,} masks fit no one image and are left out, such as"
                    example = self.images.select(lone[:1]).paths()[0]
                    split.faults.append(FormatError(f"{problem} {example}.", self.place.path))

    def _annotations(self, rows: Ints, folders: list[Parts]) -> Iterator[Annotation]:
        labels, label = self.options.labels, self.options.label
        files = label_files.possible_files(self._others, len(rows))
        folder_of = {f.address: n for f, n in zip(files, files.folder_of.tolist(), strict=True)}
        chosen = list(files) if labels is None else label_files.located(labels, self.place)
        if not (chosen and len(rows)):
            return
        splits = {name: split.rows for name, split in self.parts.items()}
        index = NameIndex(self.images, rows)
        classes = {
            n for s in self.parts.values() if s.folder_labels for n in s.folder_labels.names or ()
        }
        context = Context(index, splits, bool(classes), labels is not None, label, self.notes)
        for file in chosen:
            number = folder_of.get(file.address)
            folder, named = ((), ()) if number is None else (files.folders[number], folders[number])
            split = next((n for n, r in self._roots.items() if r and named[: len(r)] == r), None)
            try:
                # A file in a class's folder is about that class alone.
                is_aside = not classes.isdisjoint(named) and not file.name.startswith("metadata.")
                if labels is None and (is_aside or not label_files.may_name_images(file, index)):
                    continue
                table = label_files.read_table(file, index, self.place.encoding)
                yield from map(self._noted, annotations_in(file, folder, split, table, context))
            except (FeedmillError, ValueError, FileNotFoundError) as error:
                if labels is not None:
                    raise
                self.notes.append(f"{file.name} may hold labels, but cannot be read: {error}")

    def _noted(self, one: Annotation) -> Annotation:
        self._has_list |= one.is_list and bool(one.label)
        if one.doubtful or self.options.labels is not None:
            self._used.append(one.file)
        return one

    def _take_over(self, joiner: Joiner) -> None:
        self.parts = joiner.splits
        self.notes += joiner.notes
        self._used += [file for split in self.parts.values() for file in split.label_files]
        if joiner.lists:
            self.reasons["lists"] = ", ".join(dict.fromkeys(one.file.path for one in joiner.lists))
        annotated = [name for name, split in self.parts.items() if split.label_files]
        if joiner.is_asked_for and len(annotated) == 1:
            self.default = annotated[0]
        label = self.options.label
        if label is False or label == "none":
            for split in self.parts.values():
                split.labels = split.folder_labels = None
        elif label is not None and not any(split.labels for split in self.parts.values()):
            columns = dict.fromkeys(name for split in self.parts.values() for name in split.columns)
            found = f"the label file has {listed(columns)}" if columns else "labels= names no table"
            raise remedied_by(ValueError(f"label is {label!r}, but {found}"), "label")

    def _class_files(self) -> dict[File, dict[int, str]]:
        files = list(label_files.possible_files(self._others, 0))
        if self.options.labels is not None:
            files += [one for file in self._used[:1] for one in file.siblings()]
        taken = {file.address for file in self._used}
        others = {file.address: file for file in files if file.address not in taken}
        found = {}
        for file in label_files.class_files(others.values()):
            try:
                found[file] = label_files.class_names(file, self.place.encoding)
            except FormatError as error:
                if (note := f"{file.name} may name the classes, but: {error}") not in self.notes:
                    self.notes.append(note)
        return found

    def paths_inside(self, split: Split) -> list[str]:
        """The paths of an exported split's images, from its own folder."""
        assert split.sidecar
        start = len(split.sidecar.address) - len(SIDECAR_NAME)
        files = self.images.select(split.rows)
        above = len(files[0].address) - len(files[:1].paths()[0]) if len(files) else 0
        return [path[start - above :] for path in files.paths()]

    def _exported_label_fields(self) -> Iterator[Field]:
        for split in self.parts.values():
            with contextlib.suppress(FormatError):  # It is reported when that split is opened.
                manifest = read_manifest(split.sidecar) if split.sidecar else None
                if manifest and not manifest.mismatch(self.paths_inside(split)):
                    yield from list(manifest.schema.values())[1:]


def _some_names(files: Listing) -> list[str]:
    return [files.names[row] for row in sampling.spread(range(len(files)), 200)]


def _two_splits(files: Listing) -> str | None:
    """A warning for a folder of `train_1.png` and `test_1.png`."""
    names = {split_in(os.path.splitext(n)[0]): n for n in _some_names(files)}
    if None in names or len(names) < 2:
        return None
    return (
        f"the images {listed(names.values(), 2)} are read as one split. Divide them with a pattern "
        'such as pattern="{split}_*", or pass layout="unlabelled" to accept that.'
    )
