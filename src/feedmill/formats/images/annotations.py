"""What a label file says of each image: which column names it, and which is its label."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, Schema, listed
from feedmill.core.ragged import Ragged, ragged
from feedmill.errors import FormatError, remedied_by
from feedmill.formats.images.label_files import Table
from feedmill.formats.images.matching import NO_IMAGE, SEVERAL_IMAGES, NameIndex, Rows, images_meant
from feedmill.formats.images.names import is_image_name, without_line_number
from feedmill.formats.images.words import split_of_file, word_set, words_in
from feedmill.formats.split_names import same_split, split_in
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.storage.files import File
from feedmill.storage.listing import Parts

_FILE_COLUMN = re.compile(r"file|path|image|img|photo|pic", re.IGNORECASE)
_NAME_COLUMN = re.compile(rf"{_FILE_COLUMN.pattern}|name|(\b|_)id(\b|_)", re.IGNORECASE)
# In the order of preference.
_LABEL_COLUMNS = words_in(
    "label labels class classes classname classid classlabel labelname labelid category "
    "categoryname categoryid target"
)
_SPLIT_COLUMNS = ("split", "set", "subset", "dataset", "partition", "phase", "usage")
# A table's only other column is its label, unless it is one of these.
_NO_LABEL_WORDS = word_set(
    "age author caption captions comment date depth description fold hash height id index kfold "
    "license mask note notes partition patient photographer pixels prompt rle sentence session "
    "size source split study tags text time timestamp title unnamed url user weight width year"
)
_NO_LABEL_FILES = word_set("caption captions fold folds notes partition results size sizes")
_NO_CLASS = re.compile(r"[0-9],[0-9]|^[0-9]+ [0-9 ]+$|\.[a-z]+$")  # Numbers, or a file.
_FEW_ROWS = 20


@dataclasses.dataclass(frozen=True)
class Annotation:
    """One file's columns, with a row for each of the `images` that it names, in its own order."""

    file: File
    split: str | None
    images: Ints
    columns: Batch
    schema: Schema
    label: str | None  # The column that holds the labels.
    is_label_guessed: bool
    is_list: bool
    is_coco: bool
    absent: list[str]  # The names that fit no image.
    doubtful: list[str]  # Those that fit several, each with an explanation.
    more_files: tuple[File, ...] = ()  # If the table comes in parts.


@dataclasses.dataclass(frozen=True)
class Context:
    """What a file's names are matched against, and what the user said."""

    index: NameIndex
    splits: Mapping[str | None, Ints]  # As the folders have them.
    has_classes: bool  # Whether the folders give some.
    is_asked_for: bool
    label: str | int | None
    notes: list[str]  # It gets what is to be said of files that are not used.


def annotations_in(
    file: File, folder: Parts, split: str | None, table: Table, context: Context
) -> Iterator[Annotation]:
    """None if the table is not about these images, and several if a column divides it.

    The file lies in `folder`, which belongs to `split`.
    """
    named = _name_column(file, table, context)
    if named is None:
        if context.is_asked_for:
            raise _no_names_error(file, table, context.index)
        return
    key, names, candidates = named
    if not (context.is_asked_for or table.schema[key].dtype is str) and _fits_by_chance(
        file, table, key, context
    ):
        return
    others = [name for name in table.schema if name != key]
    if not (table.has_header or (context.is_asked_for and context.label is not None)):
        others = [name for name in others if not _says_nothing(table, name, key, names)]
    parts = {split_of_file(file.name.partition(".csv")[0]) or split: np.arange(len(names))}
    if divider := next((name for name in others if _holds_splits(name, table)), None):
        others.remove(divider)
        texts = np.array([text.strip().lower() for text in table.columns[divider]], object)
        parts = {text or None: np.flatnonzero(texts == text) for text in dict.fromkeys(texts)}
    label, is_guessed = _label_column(file, table, others, context.label)
    for own_split, rows in parts.items():
        own = candidates if len(parts) == 1 else [candidates[row] for row in rows.tolist()]
        meant = _meant(own, folder, own_split, context)
        taken = ops.take_batch({name: table.columns[name] for name in others}, rows[meant >= 0])
        yield Annotation(
            file,
            own_split,
            *_by_image(meant[meant >= 0], *_without_gaps(table, taken)),
            label,
            is_guessed,
            table.is_list,
            table.is_coco,
            list(dict.fromkeys(names[row] for row in rows[meant == NO_IMAGE].tolist())),
            [
                f"{names[row]!r}, which fits {_two_of(candidates[row], context.index)}"
                for row in rows[meant == SEVERAL_IMAGES].tolist()
            ],
        )


def _fits_by_chance(file: File, table: Table, key: str, context: Context) -> bool:
    """Whether a column of numbers counts something else, as in `0 cat`, and not the images."""
    if split_of_file(file.name) or any(_squeezed(name) in _LABEL_COLUMNS for name in table.schema):
        return False
    numbers = ops.innermost(table.columns[key])
    has_each_image = len(numbers) in (
        sum(map(len, context.splits.values())),
        *map(len, context.splits.values()),
    )
    if context.has_classes and not (table.has_header and has_each_image):
        return True
    if not table.has_header and re.search("class|map|names", file.name, re.IGNORECASE):
        return True
    texts = [table.columns[name] for name in table.schema if table.schema[name] == Field(str)]
    is_counted = numbers.min() < 2 and (np.diff(numbers) == 1).all()
    are_names = len(table.schema) == 2 and any(len(set(own)) == len(own) for own in texts)
    return bool(is_counted and are_names and not has_each_image)


def _without_gaps(whole: Table, taken: Batch) -> tuple[Batch, Schema]:
    """A column whose empty cells were all in other rows, such as a total, is a plain one again."""
    schema = {name: whole.schema[name] for name in taken}
    for name, column in taken.items():
        own = whole.columns[name]
        has_gaps = isinstance(own, Ragged) and _is_one_value(own) and not own.lengths.all()
        if has_gaps and isinstance(column, Ragged) and len(column) and column.lengths.all():
            taken[name], schema[name] = column.values, dataclasses.replace(schema[name], shape=())
    return taken, schema


def _two_of(rows: Rows, index: NameIndex) -> str:
    return " and ".join(index.images.select(np.array(rows[:2])).paths())


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _texts(column: Column) -> list[str]:
    if isinstance(column, Ragged):
        return [str(row[0]) if len(row) else "" for row in column]
    return list(map(str, column.tolist()))


def _is_one_value(column: Column) -> bool:
    """Whether each row has a value at most."""
    if isinstance(column, Ragged):
        values = column.values
        return (
            column.lengths.max(initial=0) < 2
            and not isinstance(values, Ragged)
            and values.ndim == 1
        )
    return column.ndim == 1


def _name_column(
    file: File, table: Table, context: Context
) -> tuple[str, list[str], list[Rows]] | None:
    """The column that names most images, its names, and the images that each of them fits."""
    best, most = None, 0
    ranked = sorted(
        table.schema,
        key=lambda name: (not _FILE_COLUMN.search(name), not _NAME_COLUMN.search(name)),
    )
    for name in sorted(ranked, key=lambda name: table.schema[name].dtype is not str):
        field, column = table.schema[name], table.columns[name]
        is_text, is_first = field.dtype is str, name == next(iter(table.schema))
        if not (is_text or np.dtype(field.dtype).kind in "iu") or not _is_one_value(column):
            continue
        # Small numbers and plain words are found among the images' names by chance.
        is_likely = _NAME_COLUMN.search(name) or (is_first and (is_text or not table.has_header))
        has_suffixes = is_text and any(map(is_image_name, _texts(column[:100])))
        is_allowed = is_likely or (is_first and context.is_asked_for)
        if not has_suffixes and (not is_allowed or _squeezed(name) in _LABEL_COLUMNS):
            continue
        names = _texts(column)
        candidates = context.index.candidates(names)
        count = len(set(names))
        found = count if all(candidates) else len(set(itertools.compress(names, candidates)))
        fits_rows = 2 * found >= count
        fits_images = 2 * found >= min(map(len, context.splits.values()))
        is_proved = (fits_rows or fits_images) if is_text else (fits_rows and fits_images)
        # The list of one split has few of the images, but each of its numbers is one.
        is_proved |= table.is_list and bool(split_of_file(file.name)) and found == count
        if found and has_suffixes and not (is_proved or context.is_asked_for):
            absent = names[list(map(bool, candidates)).index(False)]
            context.notes.append(
                f"{file.path} is not used, since only {found:,} of its {count:,} names "
                f"have an image; {absent!r} has none. Pass it as labels= to read the rows that fit."
            )
        if found > most and (is_proved or context.is_asked_for):
            best, most = (name, names, candidates), found
            if fits_rows:
                break
    return best


def _no_names_error(file: File, table: Table, index: NameIndex) -> FormatError:
    first_row = [_texts(column[:1]) for column in table.columns.values() if _is_one_value(column)]
    found = listed((texts[0] for texts in first_row if texts), 4)
    message = (
        f"no column names the images, such as {index.images[:1].paths()[0]}: the first row has "
        f"{found}. Rows are joined to images by name, never by position."
    )
    return remedied_by(FormatError(message, file.path), "labels")


def _says_nothing(table: Table, name: str, key: str, names: list[str]) -> bool:
    """Whether a nameless column only counts the lines, or has the path of a mask."""
    column, order = table.columns[name], list(table.schema)
    if table.schema[name].dtype is str:
        return all(is_image_name(without_line_number(text)) for text in _texts(column[:100]))
    # A few images may well have the labels 1, 2 and 3.
    is_likely = len(names) > _FEW_ROWS or (len(names) > 1 and not any(map(is_image_name, names)))
    is_likely = (is_likely and len(order) == 2) or order.index(name) < order.index(key)
    return is_likely and ops.are_equal(column, np.arange(1, len(names) + 1))


def _holds_splits(name: str, table: Table) -> bool:
    if _squeezed(name) in _LABEL_COLUMNS or table.schema[name] != Field(str):
        return False
    values = set(table.columns[name]) - {""}
    if _squeezed(name) not in _SPLIT_COLUMNS:  # Then the values alone must say so.
        return len(values) > 1 and all(split_in(text) == text.strip().lower() for text in values)
    return 2 * len(list(filter(split_in, values))) > len(values)


def _label_column(
    file: File, table: Table, others: list[str], chosen: str | int | None
) -> tuple[str | None, bool]:
    """Its name, and whether nothing but its place says that it is the label."""
    if chosen is not None:
        names = list(table.schema)
        place = {"first": 0, "last": -1}.get(chosen) if isinstance(chosen, str) else chosen
        if chosen not in names and place is not None and chosen is not False:
            chosen = names[place] if -len(names) <= place < len(names) else None
        return (str(chosen) if chosen in others else None), False
    if named := [name for word in _LABEL_COLUMNS for name in others if _squeezed(name) == word]:
        return named[0], False
    if not others or table.is_coco:
        return None, False
    name, field, column = others[0], table.schema[others[0]], table.columns[others[0]]
    words = words_in(name) if table.has_header else []
    words = words[:1] if words[1:] == ["id"] else words
    is_named_otherwise = bool(_NO_LABEL_WORDS & {*words[-1:], *words[:1]})
    is_named_otherwise |= words[:1] == ["is"] and any(map(split_in, words))  # `is_valid`
    if not table.has_header:
        about = words_in(file.name)
        is_named_otherwise = not _NO_LABEL_FILES.isdisjoint(about)
        is_named_otherwise |= "split" in about and not split_of_file(file.name)
    if is_named_otherwise or not _is_one_value(column):
        return None, False
    if field.dtype is str:
        # Without a header, a class may be followed by a box.
        is_alone = len(others) == 1 or not table.has_header
        return (name if is_alone and _are_classes(_texts(column)) else None), table.has_header
    is_label = len(others) == 1 and np.dtype(field.dtype).kind in "iub"
    return (name if is_label else None), table.has_header


def _are_classes(texts: list[str]) -> bool:
    """Classes are a few words, and come more than once."""
    distinct = set(texts)
    if any(len(text.split()) > 3 or _NO_CLASS.search(text) for text in distinct):
        return False
    return len(texts) <= _FEW_ROWS or len(distinct) <= 0.8 * len(texts)


def _meant(candidates: list[Rows], folder: Parts, split: str | None, context: Context) -> Ints:
    """Each name's image. Names recur from split to split, so a file's own images come first."""
    images = context.index.images
    meant = images_meant(candidates)
    scopes: list[Array] = []
    if (own := same_split(split, context.splits)) is not None:
        scopes.append(np.isin(np.arange(len(images)), context.splits[own]))
    if folder and (meant == SEVERAL_IMAGES).any():
        is_below = np.array([parts[: len(folder)] == folder for parts in images.folders])
        scopes.append(is_below[images.folder_of])
    is_allowed = np.ones(len(images), bool)
    for scope in scopes:
        narrowed = images_meant(candidates, is_allowed & scope)
        if 2 * np.count_nonzero(narrowed != NO_IMAGE) >= np.count_nonzero(meant != NO_IMAGE):
            meant, is_allowed = narrowed, is_allowed & scope
    return meant


def _by_image(images: Ints, columns: Batch, schema: Schema) -> tuple[Ints, Batch, Schema]:
    """If an image has several rows, as for its boxes, every column gets a list for each image."""
    _, firsts, group = np.unique(images, return_index=True, return_inverse=True)
    if len(firsts) == len(images):
        return images, columns, schema
    first_of, firsts = firsts[group], np.sort(firsts)
    if all(ops.are_equal(ops.take(column, first_of), column) for column in columns.values()):
        return images[firsts], ops.take_batch(columns, firsts), schema  # They are mere repeats.
    order = np.argsort(first_of, kind="stable")
    offsets = offsets_of(np.bincount(first_of)[firsts])
    grouped, fields = {}, {}
    for name, column in ops.take_batch(columns, order).items():
        field = schema[name]
        if isinstance(column, Ragged) and _is_one_value(column):  # It has empty cells.
            grouped[name], fields[name] = ragged(column.values, column.offsets[offsets]), field
        else:
            grouped[name] = ragged(column, offsets)
            fields[name] = dataclasses.replace(field, shape=(None, *field.shape))
    return images[firsts], grouped, fields
