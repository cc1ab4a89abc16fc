"""What a command's PATH stands for: files, or a named dataset."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import click

from feedmill.catalog.loading import checked_root, load
from feedmill.catalog.named_datasets import is_dataset_name, lookup
from feedmill.core.dataset import Dataset
from feedmill.core.field import Field
from feedmill.core.roles import raw_image_column
from feedmill.errors import DownloadError, FormatError
from feedmill.formats.damage import Report
from feedmill.formats.discovery import Found, discover
from feedmill.formats.protocol import Decisions
from feedmill.formats.reading import open_found
from feedmill.formats.split_names import choose_split
from feedmill.storage.files import File
from feedmill.storage.places import locate
from feedmill.storage.progress import printable
from feedmill.storage.remote.urls import redacted
from feedmill.tools.verify import verify


def input_of(paths: Sequence[str], options: dict[str, Any]) -> "Input":
    """A path that exists beats a dataset's name. `options` are keyword arguments of `open`."""
    if len(paths) == 1 and not os.path.exists(paths[0]) and is_dataset_name(paths[0]):
        return _NamedInput(paths, options)
    return _FileInput(paths, options)


class Input(ABC):
    def __init__(self, paths: Sequence[str], options: dict[str, Any]) -> None:
        self.paths = list(paths)
        self.options = dict(options)
        self.decisions = Decisions()  # Filled in as splits are opened.
        self.label = redacted(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1)

    @property
    @abstractmethod
    def format(self) -> str: ...

    @abstractmethod
    def _split_names(self) -> Collection[str | None]: ...

    @abstractmethod
    def has_option(self, option: str) -> bool:
        """Whether this is an option of the format, for reading."""

    @abstractmethod
    def open(self, split: str | None) -> Dataset: ...

    @abstractmethod
    def files(self, split: str | None) -> list[File]:
        """The user's files that hold a split."""

    @abstractmethod
    def raw_files(self, split: str | None) -> tuple[str | None, list[File]]:
        """The format, if there is one, and the files whose bytes are worth explaining."""

    @abstractmethod
    def verify(self) -> Report: ...

    @abstractmethod
    def _open_expression(self, split: str | None) -> str:
        """The Python that opens a split."""

    def passed_over(self) -> list[File]:
        """The files at the place that play no part in the splits that have been opened."""
        return []

    def splits(self, wanted: str | None) -> list[str | None]:
        """The split that is wanted, or all, beginning with `train`."""
        if wanted is not None:
            return [choose_split(wanted, self._split_names(), self.label)]
        return sorted(self._split_names(), key=lambda name: (name != "train", name or ""))

    def one_split(self, wanted: str | None) -> str | None:
        """The split that is wanted, or the first, with a note that there are more."""
        first, *others = self.splits(wanted)
        if others:
            note = f"feedmill: this is the split {first}; --split {others[0]} shows another"
            click.echo(printable(note), err=True)
        return first

    def open_one(self, wanted: str | None) -> Dataset:
        return self.open(self.one_split(wanted))

    def python_lines(self, split: str | None) -> list[str]:
        """The lines that load a split."""
        return [
            "import feedmill as fm",
            f"dataset = {self._open_expression(split)}",
            "batch = next(iter(fm.Loader(dataset, batch_size=32)))",
        ]


def _shown(value: object) -> object:
    if isinstance(value, list):
        return list(map(_shown, value))
    return redacted(value) if isinstance(value, str) else value


def _arguments(first: object, /, **keywords: object) -> str:
    texts = {name: repr(_shown(value)) for name, value in keywords.items() if value is not None}
    if "schema" in texts:
        texts["schema"] = texts["schema"].replace(": Field(", ": fm.Field(")
    pairs = (f"{name}={text}" for name, text in texts.items())
    return ", ".join([repr(_shown(first)), *pairs])


class _FileInput(Input):
    def __init__(self, paths: Sequence[str], options: dict[str, Any]) -> None:
        super().__init__(paths, options)
        if "root" in options:
            raise click.UsageError(f"--root goes with a dataset's name, not the path {self.label}")

    @functools.cached_property
    def _found(self) -> Found:
        return discover(self.paths, self.options.get("format"), self.options)

    @property
    def format(self) -> str:
        return self._found.format.name

    def _split_names(self) -> Collection[str | None]:
        return self._found.splits

    def has_option(self, option: str) -> bool:
        return option in self._found.format.read_options

    def _keywords(self, split: str | None) -> dict[str, Any]:
        """For a format that holds pixels as mere bytes, --image-shape becomes a schema."""
        keywords = dict(self.options)
        if not self.has_option("image_shape") and (shape := keywords.pop("image_shape", None)):
            column = raw_image_column(self._open(split, keywords).schema)
            keywords["schema"] = {column: Field("uint8", shape, encoding="raw")}
        return keywords

    def open(self, split: str | None) -> Dataset:
        return self._open(split, self._keywords(split))

    def _open(self, split: str | None, keywords: dict[str, Any]) -> Dataset:
        others = {name: value for name, value in keywords.items() if name != "format"}
        return open_found(self._found, split, self.decisions, **others)

    def files(self, split: str | None) -> list[File]:
        return self._found.splits[split]

    def passed_over(self) -> list[File]:
        return self._found.passed_over(self.decisions.files_used)

    def raw_files(self, split: str | None) -> tuple[str | None, list[File]]:
        try:
            files = self.files(self.one_split(split))
        except FormatError:  # The bytes of a file that nothing reads are the most worth seeing.
            place = locate(self.paths)
            if place.kind != "file":
                raise
            return None, list(place.stored)
        return self.format, [
            file for file in files if file.path in map(redacted, self.paths)
        ] or files

    def verify(self) -> Report:
        return verify(self.paths, **self.options)

    def _open_expression(self, split: str | None) -> str:
        path = self.paths[0] if len(self.paths) == 1 else self.paths
        is_needed = len(self._split_names()) > 1 or "lists" in self.decisions.reasons
        chosen = split if is_needed else None
        return f"fm.open({_arguments(path, split=chosen, **self._keywords(split))})"


class _NamedInput(Input):
    def __init__(self, paths: Sequence[str], options: dict[str, Any]) -> None:
        super().__init__(paths, options)
        self._dataset = lookup(paths[0])
        self._root = options.get("root")
        # A named dataset is checked whole, so there is never a row to skip.
        if others := sorted(options.keys() - {"root", "columns", "on_error"}):
            option = "--" + others[0].replace("_", "-")
            raise click.UsageError(f"{option} goes with files, not the dataset {self.label}")

    @property
    def format(self) -> str:
        return self._dataset.family.format

    def _split_names(self) -> Collection[str | None]:
        return self._dataset.splits

    def has_option(self, option: str) -> bool:
        return False

    def open(self, split: str | None) -> Dataset:
        dataset = load(self._dataset.name, str(split), root=self._root)
        columns = self.options.get("columns")
        return dataset.select_columns(columns) if columns else dataset

    def files(self, split: str | None) -> list[File]:
        return []

    def raw_files(self, split: str | None) -> tuple[str | None, list[File]]:
        from feedmill.catalog.obtaining import original_files

        chosen = str(self.one_split(split))
        try:
            return self.format, original_files(self._dataset, chosen, checked_root(self._root))
        except DownloadError as error:
            error.add_note("--bytes needs the published files, even if their content is cached.")
            raise

    def verify(self) -> Report:
        # Loading compares every byte with a checksum.
        return Report(sum(len(self.open(split)) for split in self.splits(None)), [])

    def _open_expression(self, split: str | None) -> str:
        call = f"fm.load({_arguments(self._dataset.name, split=split, root=self._root)})"
        columns = self.options.get("columns")
        return f"{call}.select_columns({columns!r})" if columns else call
