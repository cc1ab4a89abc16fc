"""Finding and reading the files that may name the images: tables, lists and COCO's JSON."""

import codecs
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.fitting import schema_of
from feedmill.errors import FormatError, remedied_by
from feedmill.formats.images.coco import looks_like_coco, read_coco
from feedmill.formats.images.lists import class_names_in, is_number, lines_of, read_list
from feedmill.formats.images.matching import NameIndex
from feedmill.formats.images.names import is_image_name
from feedmill.formats.protocol import Format, ReadRequest
from feedmill.formats.reading import read_source
from feedmill.formats.registry import format_by_suffix, format_named
from feedmill.formats.tables.lines import marked_encoding
from feedmill.storage.compression import open_stream, peek, without_suffix
from feedmill.storage.files import File, MemoryFile
from feedmill.storage.listing import Listing
from feedmill.storage.places import SIDECAR_SUFFIX, PathArgument, Place, as_path, locate_file
from feedmill.storage.remote.urls import is_url

_LIST_SUFFIXES = (".txt", ".lst", ".list", ".flist", ".names", ".labels", ".dat", ".tab", ".gt")
_TEXT_SUFFIXES = (*_LIST_SUFFIXES, ".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_SUFFIXES = (*_TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES), ".parquet")
# A competition's example of a submission names the test images, with labels that are made up.
_NO_LABELS = re.compile(
    r"submi|predict|^sample\.|^(readme|licen[sc]e|makefile)|md5|sha[0-9]|checksum", re.IGNORECASE
)
_LABEL_FILE = re.compile("train|val|test|label|meta", re.IGNORECASE)
_CLASS_FILE = re.compile(r"class|label|names|categor|synset|wnid", re.IGNORECASE)
_MOST_FILES = 200  # More are a file for each image or class, of which none is about the whole.
_HEAD_BYTES = 1 << 18
_PARQUET_BYTES, _PARQUET_BYTES_PER_IMAGE = 1 << 20, 4 << 10  # A larger one is data of its own.
_CELL = re.compile(r'[^\t\r\n,;|"]+')


class Table(NamedTuple):
    columns: Batch
    schema: Schema
    has_header: bool = True
    is_list: bool = False
    is_coco: bool = False


def located(labels: PathArgument | Iterable[PathArgument], place: Place) -> list[File]:
    """What `labels=` means: paths from the working directory, or else from the images' folder."""
    is_several = isinstance(labels, Iterable) and not isinstance(labels, str | bytes)
    paths: Any = labels if is_several else [labels]
    return [_located(as_path(path), place) for path in paths]


def _located(path: str, place: Place) -> File:
    if not (is_url(path) or os.path.isfile(path)):
        listing, wanted = place.listing, "/" + path.replace(os.sep, "/").removeprefix("./")
        named = listing.select(np.flatnonzero(listing.names == wanted.rpartition("/")[2]))
        paths = {f"/{own}": file for own, file in zip(named.paths(), named, strict=True)}
        fitting = (
            [paths[wanted]] if wanted in paths else [paths[p] for p in paths if p.endswith(wanted)]
        )
        if len(fitting) == 1:
            return fitting[0]
        folder = place.path if place.kind == "folder" else os.path.dirname(place.path)
        if os.path.isfile(beside := os.path.join(folder, path)):
            path = beside
    return locate_file(path)


def possible_files(others: Listing, image_count: int) -> Listing:
    """The files that are worth a look, judged by their names and places."""
    has_none = np.array(["." not in name for name in others.names.tolist()], bool)
    files = others.select(np.flatnonzero(others.has_suffix(_SUFFIXES) | has_none))
    depths = np.array([len(parts) for parts in files.folders], np.int64)[files.folder_of]
    is_apart = np.bincount(files.folder_of)[files.folder_of] <= _MOST_FILES
    counts = Counter(depths[is_apart].tolist())
    is_apart &= np.isin(depths, [depth for depth in counts if counts[depth] <= _MOST_FILES])
    rows = [
        row
        for row in np.flatnonzero(is_apart).tolist()
        if not (_NO_LABELS.search(name := files.names[row]) or name.endswith(SIDECAR_SUFFIX))
    ]
    files = files.select(np.array(rows, np.int64))
    most = _PARQUET_BYTES + _PARQUET_BYTES_PER_IMAGE * image_count
    is_parquet = files.has_suffix((".parquet",))
    sizes = (file.known_size or 0 for file in files.files_at(np.flatnonzero(is_parquet)))
    return files.select(np.flatnonzero(~is_parquet)) if sum(sizes) > most else files


def may_name_images(file: File, index: NameIndex) -> bool:
    """A glance at its start, which spares reading a table about something else."""
    stem, suffix = os.path.splitext(without_suffix(file.name))
    if suffix.lower() == ".parquet":
        return True
    if index.knows(stem) and not _LABEL_FILE.search(stem):
        return False  # It is about one image.
    head = _head(file)
    if "\0" in head and suffix.lower() in ("", ".dat"):
        return False
    if suffix.lower() == ".json" and looks_like_coco(head):
        return True
    cells = dict.fromkeys(_CELL.findall(head))
    words = (word for cell in cells for word in (cell.strip(), *cell.split()))
    if suffix.lower() == ".json" and not _LABEL_FILE.search(stem):  # Any settings have numbers.
        words = (word for word in words if not word.isdigit())
    return any(is_image_name(word) or index.knows(word) for word in words)


def _head(file: File) -> str:
    """Good enough to find names in, whatever the encoding is."""
    head = peek(file, _HEAD_BYTES)[1]
    return head.decode(marked_encoding(head) or "utf-8", "replace").lstrip("\ufeff")


def read_table(file: File, index: NameIndex, encoding: str | None) -> Table:
    suffix, head = os.path.splitext(without_suffix(file.name))[1].lower(), _head(file)
    format = None if suffix in _LIST_SUFFIXES else format_by_suffix(file.name)
    lines = [line for _, line in lines_of(head)]
    if suffix == ".json" and looks_like_coco(head):
        return Table(*read_coco(file, lambda: _text(file, encoding)), is_coco=True)
    if suffix == ".json" and not _are_json_lines(lines):
        return _json_table(file, _text(file, encoding))
    format = format_named("jsonl") if suffix == ".json" else format
    first_words = [line.split()[0] for line in lines[:20]]
    if format is None and not (lines and all(re.search("[,;]", word) for word in first_words)):
        columns, has_header = read_list(_text(file, encoding), file.path, index.knows)
        return Table(columns, schema_of(columns), has_header, is_list=True)
    format, options = format or format_named("csv"), {}
    if format.name == "csv":
        cells = [cell.strip() for cell in _CELL.findall(lines[0])] if lines else []
        is_row = any(is_image_name(c) or (index.knows(c) and not c.isalpha()) for c in cells)
        has_header = not (is_row or (cells and all(map(is_number, cells))))
        options = {"header": has_header, "image_shape": (), "encoding": _encoding(file, encoding)}
    return _read_with(format, file, options)


def _are_json_lines(lines: list[str]) -> bool:
    return len(lines) > 1 and lines[0].endswith("}") and lines[1].startswith("{")


def _json_table(file: File, text: str) -> Table:
    """A list of rows, or a mapping from each image's name to its row or its label."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the JSON is damaged ({error}).", file.path) from None
    if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
        return Table(*read_coco(file, lambda: text), is_coco=True)
    if isinstance(content, dict) and not _numbers_classes(content):
        content = [
            {"file_name": name} | (value if isinstance(value, dict) else {_column_of(file): value})
            for name, value in content.items()
            if is_image_name(name) or isinstance(value, str | int | float)
        ]
    if not (content and isinstance(content, list) and all(isinstance(r, dict) for r in content)):
        return Table({}, {})
    rows = MemoryFile(file.path, "\n".join(map(json.dumps, content)).encode())
    return _read_with(format_named("jsonl"), rows, {})


def _numbers_classes(content: dict[str, Any]) -> bool:
    """Whether it is like `{"0": "cat", "1": "dog"}`, whose keys fit images only by chance."""
    return all(map(str.isdigit, content)) and len(set(map(str, content.values()))) == len(content)


def _column_of(file: File) -> str:
    """Values without a name are called as their file is: `captions.json` holds no labels."""
    name = file.name.partition(".")[0]
    return "label" if re.search("label|class", name, re.IGNORECASE) else name


def _read_with(format: Format, file: File, options: dict[str, Any]) -> Table:
    request = ReadRequest(format, Place(file.path, "list", (file,)), {None: [file]}, None)
    source = read_source(request, options)
    columns = source.take(np.arange(len(source)), list(source.schema))
    return Table(columns, dict(source.schema), options.get("header", True))


def _encoding(file: File, encoding: str | None) -> str | None:
    """`encoding=` may be meant for a zip's names, so text that is UTF-8 is read as that."""
    head = peek(file, _HEAD_BYTES)[1]
    if marked_encoding(head):
        return None
    is_utf8 = "\ufffd" not in codecs.getincrementaldecoder("utf-8")("replace").decode(head)
    return None if is_utf8 and not head.isascii() else encoding


def _text(file: File, encoding: str | None) -> str:
    encoding = marked_encoding(peek(file)[1]) or _encoding(file, encoding)
    with open_stream(file, peek(file)[0]) as stream:
        data = stream.read()
    try:
        return data.decode(encoding or "utf-8").lstrip("\ufeff")
    except UnicodeError as error:
        message = (
            f"the text is not {encoding or 'UTF-8'} ({error}). Save it as UTF-8, or name its "
            'encoding, as in encoding="gbk" or "cp1252".'
        )
        raise remedied_by(FormatError(message, file.path), "encoding") from None


def class_files(files: Iterable[File]) -> list[File]:
    """Those of the files that may list the classes. `classes.txt` comes first."""
    named = [file for file in files if _CLASS_FILE.search(file.name)]
    named = [f for f in named if f.name.lower().endswith(_TEXT_SUFFIXES) and f.size < 8 << 20]
    return sorted(named, key=lambda file: "class" not in file.name.lower())


def class_names(file: File, encoding: str | None) -> dict[int, str]:
    return class_names_in(_text(file, encoding))
