"""Signs that a split's finished labels are not what they seem, for warnings."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from feedmill.core import columns as ops
from feedmill.formats.images.division import Labels, Split
from feedmill.formats.images.words import listed_in, words_in
from feedmill.formats.split_names import synonyms_of

_FEW_ROWS = 20  # So many may be of one class by chance.


def doubts_about(split: Split, name: str | None, others: Iterable[Split]) -> Iterator[str]:
    if split.labels is None:
        return
    if pair := _two_spellings(split.labels, others):
        yield (
            f"{pair[0]!r} here and {pair[1]!r} in another split are taken as two classes. If they "
            "are one, spell them alike."
        )
    if not split.label_files:
        return
    path, values = split.label_files[0].path, ops.innermost(split.labels.values)
    if split.folder_labels:
        if column := _id_column(split, split.folder_labels):
            yield (
                f"{path}: the folders are taken as classes, but repeat the column {column!r}. "
                'Choose the column of labels with label=, or accept them with layout="classes".'
            )
        return
    is_test = "test" in synonyms_of(name or "")
    if is_test and len(values) > _FEW_ROWS and (values == values[0]).all():
        yield (
            f"{path}: all {len(values):,} labels of {name!r} are the same, so they may only hold "
            'the place of secret ones. label="none" leaves them out, and labels= accepts them.'
        )
    is_single = isinstance(split.labels.values, np.ndarray)
    if is_single and (joined := _joined_class(split.labels.field.classes or ())):
        yield (
            f"{path}: {joined!r} is taken as one class, though it looks like a list of others. "
            'To divide such texts in a map, keep the column as it is with label="none". '
            "labels= accepts it."
        )


def _two_spellings(labels: Labels, splits: Iterable[Split]) -> tuple[str, str] | None:
    """One of these classes, and another split's that differs only in case, spacing or a plural."""

    def plain(name: str) -> str:
        return re.sub(r"[-_ ]|s$", "", name.lower())

    for other in (s.labels for s in splits if s.labels and s.labels is not labels):
        own, theirs = _classes_in(labels), _classes_in(other)
        spellings = {plain(name): name for name in sorted(theirs - own) if len(name) > 2}
        for name in sorted(own - theirs):
            if plain(name) in spellings:
                return name, spellings[plain(name)]
    return None


def _classes_in(labels: Labels) -> set[str]:
    classes = labels.field.classes or ()
    used = np.unique(ops.innermost(labels.values)).tolist() if classes else []
    return {classes[number] for number in used if 0 <= number < len(classes)}


def _id_column(split: Split, folders: Labels) -> str | None:
    """A column such as `patient_id` that the folders are named after, among others."""
    if split.labels is None or len(split.columns) < 2 or not split.labels.pairs_with(folders):
        return None
    for name, column in split.columns.items():
        is_id = words_in(name)[-1:] == ["id"] and isinstance(column, np.ndarray)
        if is_id and list(map(str, column.tolist())) == folders.shown():
            return name
    return None


def _joined_class(classes: tuple[str, ...]) -> str | None:
    known = set(classes)
    pieces = ((name, listed_in(name)) for name in classes)
    return next((name for name, own in pieces if own[1:] and known.issuperset(own)), None)
