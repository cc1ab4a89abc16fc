"""Numbering the classes, alike in all splits, and reading labels from an export's names."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.field import Field
from feedmill.errors import FormatError
from feedmill.formats.images.division import Labels, Split, folder_classes
from feedmill.formats.images.names import NUMBERED, ClassFolders
from feedmill.formats.patterns import class_numbers
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.files import File
from feedmill.storage.listing import Listing

_MOST_CLASSES = 1_000_000


def are_numbered(names: Array, has_sidecar: bool) -> bool:
    """Whether the names are an export's: `1-5.png`, `2-0.png`."""
    rows = set()
    for name in names:
        match = NUMBERED.fullmatch(name)
        # An export spells no label as a month is spelled: `05`.
        if not (match and match["label"]) or match["label"] != str(int(match["label"])):
            return False
        rows.add(int(match["row"]))
    # An export counts from 1, and may have lost some files. Dates start far from there.
    return 0 < len(rows) == len(names) and (has_sidecar or max(rows) <= 2 * len(rows))


def numbered_rows(files: Listing, field: Field | None) -> tuple[Ints, Labels | None]:
    """The order that the names give, and each file's label unless there is no Field for it."""
    matches = list(map(NUMBERED.fullmatch, files.names))
    for row, match in enumerate(matches):
        if not match or (field and not match["label"]):
            problem = "the name is not NUMBER-LABEL, such as 1-5.png. Rename the file, or choose"
            raise FormatError(f"{problem} another layout= (--layout).", files[row].path)
    order = np.argsort([int(match["row"]) for match in matches if match], kind="stable")
    if field is None:
        return order, None
    try:
        values = np.array([int(match["label"]) for match in matches if match], field.dtype)
    except OverflowError as error:
        raise FormatError(f"a label is too large ({error}).", files[0].path) from None
    return order, Labels(values, None, field)


@dataclasses.dataclass
class Numbering:
    """Settles each split's `labels`, from its own or else from its folders."""

    exported: Callable[[], Iterable[Field]]  # The label Fields in the splits' sidecars.
    class_files: Callable[[], Mapping[File, dict[int, str]]]
    keeps_folder_numbers: bool  # Whether a label file that only restates the folders gives way.
    follows_class_file: bool  # Whether one may reorder classes that have folders.
    file: File | None = None  # The one that named or ordered the classes.

    def settle(self, splits: Collection[Split]) -> None:
        listed = [split for split in splits if split.labels and split.label_files]
        if self.keeps_folder_numbers and (folders := folder_classes(splits)):
            self._give_way_to_folders(listed, folders)
        by_folders = [split for split in splits if split.folder_labels and not split.labels]
        for split in by_folders:
            split.labels = split.folder_labels
        named = [split for split in splits if split.labels and split.labels.names is not None]
        names = {name for s in named if s.labels for name in s.labels.used_names()}
        plain = _with_bare_numbers(listed)
        classes = self._names_for(plain) if plain else None
        for split in plain:
            assert split.labels
            field = dataclasses.replace(split.labels.field, classes=classes)
            split.labels = split.labels._replace(field=field)
        if not named:
            return
        if classes and names <= set(classes):
            numbers, field = _numbered(classes)
        else:
            has_folders = any(split.folder_labels for split in named)
            numbers, field = self._numbers_for(names, self.follows_class_file or not has_folders)
            own = folder_classes(by_folders)
            if own and own < names and field.classes == tuple(sorted(names)):
                # A class that only another split's table has must not shift those of the folders.
                numbers, field = _numbered([*sorted(own), *sorted(names - own)])
            for split in plain if field.classes else ():
                split.notes.append(
                    f"{split.label_files[0].path} has numbers, but another split has classes with "
                    "names, which are numbered in sorted order. If the numbers mean otherwise, add "
                    "a classes.txt with the names in their order."
                )
        for split in named:
            split.labels = split.labels and _renumbered(split.labels, numbers, field)

    def _give_way_to_folders(self, listed: Sequence[Split], folders: set[str]) -> None:
        """A file that restates the folders only tells what its labels mean in other splits."""
        meanings: set[tuple[object, object]] = set()
        for split in listed:
            if split.labels and split.folder_labels:
                if not (pairs := split.labels.pairs_with(split.folder_labels)):
                    return
                meanings.update(pairs.items())
        folder_of = {label: str(folder) for label, folder in meanings}
        others = [split for split in listed if not split.folder_labels and not _is_withheld(split)]
        if others and len(folder_of) < len(meanings):
            return
        if numbered := _with_bare_numbers(others):
            names = self._names_for([s for s in _with_bare_numbers(listed) if not _is_withheld(s)])
            if names and folders <= set(names):
                folder_of = dict(enumerate(names)) | folder_of
            if any(s.labels and not folder_of.keys() >= set(s.labels.shown()) for s in numbered):
                return  # Only the files' own numbers are then the same in all splits.
        for split in listed:
            if split.folder_labels:
                split.labels = None
        for split in others:
            if split.labels and (split.labels.names or _lack_names(split.labels)):
                split.labels = split.labels.renamed(folder_of)

    def _numbers_for(self, names: set[str], may_reorder: bool) -> tuple[dict[str, int], Field]:
        for field in self.exported():
            folders = ClassFolders(field.classes or ()).names
            if names <= set(folders.values()):
                return {name: label for label, name in folders.items()}, field
        numbers, field = class_numbers(names)
        for file, listed in self.class_files().items() if may_reorder and field.classes else ():
            if names <= set(listed.values()) and (classes := _as_classes(listed)):
                self.file = file
                return _numbered(classes)
        return numbers, field

    def _names_for(self, splits: Sequence[Split]) -> tuple[str, ...] | None:
        """The names of labels that are numbers: from a file of classes, or from the folders."""
        numbers: set[object] = set()
        pairs: set[tuple[object, object]] = set()
        for split in splits:
            assert split.labels
            numbers.update(split.labels.shown())
            pairs.update((split.labels.pairs_with(split.folder_labels) or {}).items())
        folders = {n: str(name) for n, name in pairs if isinstance(n, int) and n >= 0}
        for file, listed in self.class_files().items():
            from_one = {number + 1: name for number, name in listed.items()}
            for names in (listed, from_one) if 0 in listed else (listed,):
                known = set(names.values())
                agrees = all(names.get(n) == f for n, f in folders.items() if f in known)
                if numbers <= names.keys() and agrees and (classes := _as_classes(names)):
                    self.file = file
                    return classes
        is_whole = len(pairs) == len(set(folders.values())) == len(numbers) == len(folders)
        return (
            _as_classes(folders)
            if is_whole and class_numbers(folders.values())[1].classes
            else None
        )


def _with_bare_numbers(splits: Iterable[Split]) -> list[Split]:
    return [s for s in splits if s.labels and s.labels.names is None and _lack_names(s.labels)]


def _is_withheld(split: Split) -> bool:
    """Whether all its labels are negative, as a test set's may be."""
    values = ops.innermost(split.labels.values) if split.labels else np.zeros(1)
    return values.dtype.kind == "i" and bool((values < 0).all())


def _lack_names(labels: Labels) -> bool:
    field = labels.field
    return field.dtype == np.int64 and field.classes is None and field.shape in ((), (None,))


def _as_classes(names: Mapping[int, str]) -> tuple[str, ...] | None:
    """A number that no class has, such as 0 where they count from 1, is its own name."""
    if not names or max(names) >= _MOST_CLASSES:
        return None
    return tuple(names.get(number, str(number)) for number in range(max(names) + 1))


def _numbered(classes: Sequence[str]) -> tuple[dict[str, int], Field]:
    return {name: label for label, name in enumerate(classes)}, Field("int64", classes=classes)


def _renumbered(labels: Labels, numbers: Mapping[str, int], field: Field) -> Labels:
    table = np.array([numbers.get(name, 0) for name in labels.names or ()], field.dtype)
    values = ops.on_values(labels.values, table.__getitem__)
    return Labels(values, None, dataclasses.replace(field, shape=labels.field.shape))
