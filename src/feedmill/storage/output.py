"""The one way to publish files: written under hidden names, then renamed into place together."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Self

from feedmill.kernels.codes import Bytes
from feedmill.storage.drafts import HEAD_BYTES as HEAD_BYTES
from feedmill.storage.drafts import TAIL_BYTES as TAIL_BYTES
from feedmill.storage.drafts import Draft as Draft
from feedmill.storage.drafts import Sink as Sink
from feedmill.storage.drafts import Written as Written
from feedmill.storage.drafts import hidden_path, left_by_killed_writers
from feedmill.storage.names import sidecar_name
from feedmill.storage.volumes import volume_of


class Publication:
    """Files that appear when `commit` is called, and leave no trace if the block ends without it.

    `path` is the file, or the name of the set, that the publication is about.
    """

    joins_others = False  # Whether it waits inside `one_publication`. The cache's files must not.
    _is_waiting = False

    def __init__(self, path: str, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._volume = volume_of(path)
        self._output = self._volume.absolute(path)
        self._folder = os.path.dirname(self._output)
        self._process = os.getpid()
        self._hidden_paths: list[str] = []
        self._drafts: list[Draft] = []
        self._replaced: list[str] = []
        self._markers: list[Draft] = []
        self.when_published: Callable[[], None] = lambda: None
        self._new_folders = self._volume.make_folders(self._folder)
        self._first_sidecar = self._volume.version_now(sidecar_name(self._output))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_waiting:
            self.discard()

    def _check_free(self, path: str) -> None:
        if not self._volume.exists(path):
            return
        if not self._volume.is_file(path):
            raise FileExistsError(
                errno.EEXIST, "Exists and is not a file; choose another name", path
            )
        if not self._overwrite:
            raise _already_exists(path)

    def scratch(self, path: str) -> Draft:
        """A draft that is never published, for work in progress on `path`."""
        self._hidden_paths.append(hidden_path(self._output))
        return Draft(path, self._hidden_paths[-1], self._volume)

    def draft(self, path: str) -> Draft:
        """Add a file in the publication's folder."""
        self._check_free(path)
        self._drafts.append(self.scratch(os.path.join(self._folder, os.path.basename(path))))
        return self._drafts[-1]._replace(path=path)

    def replace(self, paths: Iterable[str]) -> None:
        """Name the files of an earlier output, which go when this one appears."""
        for path in paths:
            self._check_free(path)
            self._replaced.append(self._volume.absolute(path))

    def check_arrived(self, draft: Draft, written: Written) -> None:
        """Refuse a draft that another machine finished, unless it is whole here too."""
        if self._volume.size_now(draft.hidden_path) != written.size:
            problem = "Is not here as it was written; use a folder that all the machines share"
            raise OSError(errno.EIO, problem, draft.path)

    def replaced_files(self) -> list[str]:
        """The files that will be replaced or removed."""
        paths = (*self._replaced, *(draft.path for draft in self._drafts))
        return list(filter(self._volume.exists, paths))

    def commit(self, marker: tuple[str, bytes, bytes] | None = None) -> None:
        """Rename the drafts into place.

        Several renames are not one step. `marker` is a path, what it holds while they are under
        way, and what it holds afterwards, so that a reader can refuse a half-published set.
        """
        for draft in self._drafts:
            self._check_free(draft.path)
        # Both are written first, so that a full disk cannot strike between the renames.
        self._markers = [self._scratch_with(marker[0], c) for c in marker[1:]] if marker else []
        self._submit()

    def _submit(self) -> None:
        """Publish now or, inside `one_publication`, when the others are ready too."""
        waiting = _waiting.get()
        if waiting is None or not self.joins_others:
            _publish([self])
            return
        # A file that several outputs share, such as a list of classes, is published once.
        taken = {draft.path: draft for other in waiting for draft in other._drafts}
        for draft in [draft for draft in self._drafts if draft.path in taken]:
            if draft.file().read() != taken[draft.path].file().read():
                problem = "Two outputs would have this name; write them to different places"
                raise FileExistsError(errno.EEXIST, problem, draft.path)
            self._drafts.remove(draft)
            self._replaced = [p for p in self._replaced if p != self._volume.absolute(draft.path)]
        waiting.append(self)
        self._is_waiting = True

    # The steps of `_publish`. Each is taken for all the outputs before the next one is for any.

    def _check_again(self) -> None:
        """Another writer may have finished since this one began."""
        self._volume.refresh()
        for draft in self._drafts:
            self._check_free(draft.path)
        # Sets of one name share only their sidecar, if their numbers of shards differ.
        sidecar = sidecar_name(self._output)
        is_new = self._volume.version_now(sidecar) not in (None, self._first_sidecar)
        if is_new and not self._overwrite:
            raise _already_exists(self._output)

    def _mark_unfinished(self, is_alone: bool) -> None:
        # A sidecar whose data was removed is in nobody's way.
        self._rename(self._markers[:1], self._overwrite or self._first_sidecar is not None)

    def _move_into_place(self) -> None:
        kept = {self._volume.absolute(draft.path) for draft in (*self._markers, *self._drafts)}
        replaced = [p for p in self._replaced if p not in kept and self._volume.exists(p)]
        self._rename(self._drafts, self._overwrite)
        self._volume.remove(replaced)

    def _mark_finished(self) -> None:
        self._rename(self._markers[1:], may_replace=True)

    def _clean_up(self) -> None:
        self._hidden_paths = list(filter(self._volume.exists, self._hidden_paths))
        self._new_folders = []
        self._volume.remove(left_by_killed_writers(self._output, self._volume))

    def _rename(self, drafts: list[Draft], may_replace: bool) -> None:
        try:
            self._volume.move([(draft.hidden_path, draft.path) for draft in drafts], may_replace)
        except FileExistsError as error:
            raise _already_exists(error.filename2) from None

    def _scratch_with(self, path: str, content: bytes) -> Draft:
        draft = self.scratch(path)
        with Sink(draft) as sink:
            sink.write(content)
            sink.finish()
        return draft

    def discard(self) -> None:
        """Remove what has not been published."""
        if os.getpid() != self._process:
            return
        # A store that has gone away must not hide the error that led here.
        with contextlib.suppress(OSError):
            self._volume.remove(self._hidden_paths)
            for folder in self._new_folders:
                os.rmdir(folder)


def _already_exists(path: str) -> FileExistsError:
    remedy = "Already exists; pass overwrite=True (--overwrite) to replace it"
    return FileExistsError(errno.EEXIST, remedy, path)


def _publish(outputs: list[Publication]) -> None:
    """All say "unfinished" before any changes, so at no moment do old and new both open."""
    volumes = {output._volume.real_path(output._folder): output._volume for output in outputs}
    with contextlib.ExitStack() as locks:
        for folder in sorted(volumes):
            locks.enter_context(volumes[folder].locked(folder))
        for output in outputs:
            output._check_again()
        for output in outputs:
            output._mark_unfinished(is_alone=len(outputs) == 1)
        for output in outputs:
            output._move_into_place()
        for output in outputs:
            output._mark_finished()
    for output in outputs:
        output._clean_up()
        output.when_published()


_waiting: ContextVar[list[Publication] | None] = ContextVar("waiting", default=None)


@contextlib.contextmanager
def one_publication() -> Iterator[Callable[[], list[str]]]:
    """Outputs written in this block appear at its end, and none does if it fails.

    If the process dies while they appear, those that open are all old or all new, and the others
    are refused as unfinished. Yields a function that lists the files which they will replace.
    """
    waiting: list[Publication] = []
    token = _waiting.set(waiting)
    try:
        try:
            yield lambda: [path for output in waiting for path in output.replaced_files()]
        finally:
            _waiting.reset(token)
        _publish(waiting)
    finally:
        for output in reversed(waiting):
            output.discard()


def publish(path: str, content: Bytes, *, overwrite: bool, durable: bool = True) -> None:
    """Write one small file, whole or not at all."""
    with Publication(path, overwrite) as publication:
        with Sink(publication.draft(path), durable=durable) as sink:
            sink.write(content)
            sink.finish()
        publication.commit()
