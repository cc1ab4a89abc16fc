"""Finding a dataset's files on this machine. A name makes a candidate; the content decides."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from feedmill.catalog import decoding
from feedmill.catalog.containers import files_inside, plain_name, unpacked
from feedmill.catalog.folders import files_in
from feedmill.catalog.named_datasets import NamedDataset, datasets, digest_of
from feedmill.errors import FormatError
from feedmill.formats.diagnosis import Content, diagnose
from feedmill.kernels.codes import Array
from feedmill.storage.files import File, LocalFile

_CONTAINER_SUFFIX = re.compile(r"\.(zip|tar|tgz|npz|pkl)$")


class LocalCopy(NamedTuple):
    """A file's unpacked content. One that is not verified has only the right name and shape."""

    path: str
    content: Array
    is_verified: bool


class Rejection(NamedTuple):
    """A candidate that is not what its name says. `file` is None for a container."""

    file: str | None
    reason: str


class Search:
    """Collects copies of some of a dataset's files, named as the catalogue names them."""

    def __init__(self, dataset: NamedDataset, files: Iterable[str]) -> None:
        self._dataset = dataset
        self._family = dataset.family
        self._files = list(files)
        self._visited: set[str] = set()
        self.copies: dict[str, LocalCopy] = {}
        self.rejections: list[Rejection] = []

    @property
    def missing(self) -> list[str]:
        return [file for file in self._files if file not in self.copies]

    @property
    def _wanted(self) -> list[str]:
        return [f for f in self._files if f not in self.copies or not self.copies[f].is_verified]

    def look(self, folders: Iterable[str], under_any_name: bool = False) -> None:
        """Examine the files of these folders until nothing is wanted."""
        for folder in folders:
            if not self._wanted or os.path.realpath(folder) in self._visited:
                continue
            self._visited.add(os.path.realpath(folder))
            paths = files_in(folder)
            # Single files come first, since they cost less to check than containers.
            for path in sorted(paths, key=lambda path: self._is_container(os.path.basename(path))):
                self.examine(path, is_chosen=path == folder)
            if under_any_name:
                self._examine_by_size(paths)

    def examine(self, path: str, is_chosen: bool = False, name: str | None = None) -> None:
        """Take what is wanted from one file, if its name, or the user's choice, suggests any."""
        name = name or os.path.basename(path)
        file = plain_name(name) if plain_name(name) in self._dataset.files else None
        try:
            if file in self._wanted:
                self._take(file, LocalFile(path))
            elif not file and (is_chosen or self._is_container(name)) and self._wanted:
                self._take_from(LocalFile(path))
        except (FormatError, OSError) as error:
            self.rejections.append(Rejection(file, str(error)))

    def _is_container(self, name: str) -> bool:
        is_download = any(name == d.name for d in self._family.downloads if ".tar." in d.name)
        return is_download or _CONTAINER_SUFFIX.sub("", plain_name(name)) in self._family.archives

    def _examine_by_size(self, paths: list[str]) -> None:
        """Find renamed files. They promise nothing, so one that fails is no rejection."""
        if not self._wanted:
            return
        singles, archives = {}, {download.size for download in self._family.downloads}
        for file in self._wanted:
            singles[decoding.largest_size(self._dataset, file)] = file
            if (download := self._family.download_with(file)).name == f"{file}.gz":
                singles[download.size or -1] = file
        for path in paths:
            name, candidate = os.path.basename(path), LocalFile(path)
            if plain_name(name) in self._dataset.files or self._is_container(name):
                continue
            with contextlib.suppress(FormatError, OSError):
                if singles.get(candidate.size) in self._wanted:
                    self._take(singles[candidate.size], candidate, by_name=False)
                elif candidate.size in archives and self._wanted:
                    self._take_from(candidate)

    def _is_official(self, candidate: File) -> bool:
        return any(download.matches(candidate) for download in self._family.downloads)

    def _take_from(self, container: File) -> None:
        is_official = self._is_official(container)
        for file, member in files_inside(container, self._dataset, self._wanted, is_official):
            if file in self._wanted:
                self._take(file, member, is_official)
            if not self._wanted:
                return

    def _take(
        self, file: str, candidate: File, is_official: bool = False, by_name: bool = True
    ) -> None:
        content = unpacked(candidate, decoding.largest_size(self._dataset, file))
        download, known = self._family.download_with(file), self._family.contents.get(file)
        if (
            is_official
            or (download.name == f"{file}.gz" and download.matches(candidate))
            or (known and digest_of([content]) == known)
        ):
            self.copies[file] = LocalCopy(candidate.path, content, True)
        elif by_name and not known and decoding.fits_header(self._dataset, file, content):
            self.copies.setdefault(file, LocalCopy(candidate.path, content, False))
        else:
            raise FormatError(self._what_it_is(file, content), candidate.path)

    def _what_it_is(self, file: str, content: Array) -> str:
        title, digest = self._family.title, digest_of([content])
        for other in datasets().values():
            for name, known in other.family.contents.items():
                if known == digest:
                    return f"this is {other.family.title}'s {name}, not {title}'s {file}."
        found = diagnose(bytes(content[:512]))
        if found and found.format != "idx" and found.content is not Content.PICKLE:
            return f"this is not {title}'s {file}. It is {found.words}."
        return (
            f"its content differs from {title}'s {file}: it is damaged, or other data under the "
            "same name, which open() can read."
        )
