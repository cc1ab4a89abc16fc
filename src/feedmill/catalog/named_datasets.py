"""The catalogue, read from `datasets.toml`, which explains its keys."""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from feedmill.core.field import Field, Schema
from feedmill.kernels.codes import Bytes, view
from feedmill.storage.files import File

_PIECE_BYTES = 1 << 20
_IMAGE_SHAPES = {"idx": (28, 28), "cifar": (32, 32, 3)}


class Download(NamedTuple):
    """A file as the mirrors serve it."""

    name: str
    digest: str
    size: int | None = None

    def matches(self, file: File) -> bool:
        if self.size not in (None, file.size):
            return False
        algorithm = "md5" if len(self.digest) == 32 else "sha256"
        return digest_of(pieces_of(file), algorithm) == self.digest


class Family(NamedTuple):
    """Datasets that are published together."""

    name: str
    title: str
    format: Literal["idx", "cifar"]
    licence: str
    citation: str
    mirrors: list[str]
    folders: list[str]
    archives: list[str]
    downloads: list[Download]
    contents: dict[str, str]
    is_transposed: bool = False
    label_columns: int = 1

    def download_with(self, file: str) -> Download:
        """The download that holds one of a split's files."""
        return next((d for d in self.downloads if d.name == f"{file}.gz"), self.downloads[0])


class Split(NamedTuple):
    rows: int
    files: list[str]


class NamedDataset(NamedTuple):
    name: str
    family: Family
    about: str
    splits: dict[str, Split]
    classes: dict[str, list[str]]

    @property
    def image_shape(self) -> tuple[int, ...]:
        return _IMAGE_SHAPES[self.family.format]

    @property
    def schema(self) -> Schema:
        labels = {name: Field("int64", classes=names) for name, names in self.classes.items()}
        return {"image": Field("uint8", self.image_shape), **labels}

    def downloads_with(self, files: Iterable[str]) -> list[Download]:
        return list(dict.fromkeys(map(self.family.download_with, files)))

    @property
    def downloads(self) -> list[Download]:
        """What has to be downloaded for all the splits."""
        return self.downloads_with(self.files)

    @property
    def files(self) -> list[str]:
        return [file for split in self.splits.values() for file in split.files]

    def column_shape(self, split: str, column: str) -> tuple[int, ...]:
        return self.splits[split].rows, *(self.image_shape if column == "image" else ())


def pieces_of(file: File) -> Iterator[bytes]:
    return (file.read(offset, _PIECE_BYTES) for offset in range(0, file.size, _PIECE_BYTES))


def digest_of(pieces: Iterable[Bytes], algorithm: str = "md5") -> str:
    state = hashlib.new(algorithm, usedforsecurity=False)
    for piece in pieces:
        state.update(view(piece))
    return state.hexdigest()


@functools.cache
def datasets() -> dict[str, NamedDataset]:
    """Every named dataset, by its usual name."""
    import tomllib

    with open(os.path.join(os.path.dirname(__file__), "datasets.toml"), "rb") as file:
        table = tomllib.load(file)
    families = {name: _family(name, keys) for name, keys in table["families"].items()}
    return {
        name: NamedDataset(
            name,
            families[keys["family"]],
            keys["about"],
            {split: Split(**facts) for split, facts in keys["splits"].items()},
            keys["classes"],
        )
        for name, keys in table["datasets"].items()
    }


def _family(name: str, keys: dict[str, Any]) -> Family:
    downloads = [Download(file, **facts) for file, facts in keys.pop("downloads").items()]
    return Family(name, downloads=downloads, **keys)


def _spelling(text: str) -> str:
    return re.sub(r"(?<=\w)[-_ /](?=\w)", "", text.strip().lower())


def _by_spelling() -> dict[str, NamedDataset]:
    return {_spelling(name): dataset for name, dataset in datasets().items()}


def is_dataset_name(text: str) -> bool:
    """Whether `load` knows this name, in any of its spellings. The disk is not consulted."""
    return _spelling(text) in _by_spelling()


def lookup(name: str) -> NamedDataset:
    """The dataset of this name, whatever its case and separators."""
    if not isinstance(name, str):
        raise TypeError(f"a dataset's name is a str, not {name!r:.60}; read files with open()")
    if is_dataset_name(name):
        return _by_spelling()[_spelling(name)]
    raise ValueError(f"no dataset is named {name!r}. {_advice(name)}")


def _advice(name: str) -> str:
    import difflib

    known, wanted = _by_spelling(), _spelling(name)
    nearest = [spelling for spelling in known if wanted and spelling.startswith(wanted)]
    if nearest := nearest or difflib.get_close_matches(wanted, known, n=1):
        return f"Did you mean {' or '.join(repr(known[n].name) for n in nearest)}?"
    return f"The names are {', '.join(datasets())}. Read files of your own with open()."
