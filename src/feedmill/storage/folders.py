"""Publishing a folder of many small files."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence

import numpy as np

from feedmill import kernels
from feedmill.kernels.codes import offsets_of
from feedmill.storage.drafts import left_by_killed_writers
from feedmill.storage.files import LocalFile
from feedmill.storage.output import Publication
from feedmill.storage.remote.urls import is_url
from feedmill.storage.scattered import in_parallel

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class FolderPublication(Publication):
    """Files that are written into a hidden folder, and appear at `path` with `publish`.

    A new folder appears in one rename. One that exists may hold the user's own files, so the new
    ones move into it one by one, while the file `marker_name` says that it is unfinished.
    `earlier()` names the files there that this output replaces, or raises if it may not go there.
    The files are not flushed to the disk one by one, which would take many times as long.
    """

    joins_others = True

    def __init__(
        self, path: str, overwrite: bool, marker_name: str, earlier: Callable[[], list[str]]
    ) -> None:
        self._path = path
        self._marker = os.path.join(path, marker_name)
        self._earlier = earlier
        self._overwrite = overwrite
        self._hidden = self._prepare()

    def _prepare(self) -> str:
        """Check the place, and make the folder that the files wait in."""
        path = self._path
        self._is_new = not os.path.lexists(path)
        if not self._is_new and not os.path.isdir(path):
            problem = "Exists and is not a folder; choose another name"
            raise FileExistsError(errno.EEXIST, problem, path)
        super().__init__(path if self._is_new else self._marker, self._overwrite)
        if not self._is_new:
            self._check_free(self._marker)
            self._earlier()
        hidden = self.scratch(path).hidden_path
        self._hidden_paths.remove(hidden)
        os.mkdir(hidden)
        return hidden

    def add(self, names: Sequence[str], contents: Sequence[bytes]) -> None:
        """Write files, each named by its path inside the folder. Any thread may call it."""
        paths = [f"{self._hidden}{os.sep}{name}" for name in names]
        buffer, sizes = b"".join(contents), np.fromiter(map(len, contents), np.int64)
        starts, at = offsets_of(sizes)[:-1], 0
        while at < len(paths):
            rest = os.fsencode("\0".join(paths[at:]) + "\0")
            at += kernels.run.write_files(rest, buffer, starts[at:], sizes[at:])
            if at < len(paths):  # This one needs its folder, or has an error to report.
                try:
                    self._write(paths[at], contents[at])
                except OSError as error:
                    path = os.path.join(self._path, names[at])
                    raise OSError(error.errno, error.strerror, path) from None
                at += 1

    def _write(self, path: str, content: bytes) -> None:
        try:
            descriptor = os.open(path, _NEW_FILE, 0o666)
        except FileNotFoundError:
            # One level only, so that a late thread cannot bring a discarded draft back.
            if (folder := os.path.dirname(path)) != self._hidden:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder)
            descriptor = os.open(path, _NEW_FILE, 0o666)
        try:
            while content:
                content = content[os.write(descriptor, content) :]
        finally:
            os.close(descriptor)

    def replaced_files(self) -> list[str]:
        return [] if self._is_new else self._earlier()

    def publish(self, unfinished: bytes, finished: bytes) -> None:
        """Make the files appear. The arguments are the marker's content meanwhile and after."""
        # Both are written first, so that a full disk cannot strike between the renames.
        self._markers = [self._scratch_with(self._marker, c) for c in (unfinished, finished)]
        self._submit()

    def _check_again(self) -> None:
        self._volume.refresh()
        if self._is_new:
            if os.path.lexists(self._path):
                problem = "Was created by something else while this output was written"
                raise FileExistsError(errno.EEXIST, problem, self._path)
            return
        self._check_free(self._marker)
        self._replaced = self._earlier()
        with os.scandir(self._hidden) as entries:
            for path in (os.path.join(self._path, e.name) for e in entries if e.is_dir()):
                if os.path.lexists(path) and not os.path.isdir(path):
                    raise FileExistsError(errno.EEXIST, "Is in the way of a folder; move it", path)

    def _mark_unfinished(self, is_alone: bool) -> None:
        if not self._is_new:
            super()._mark_unfinished(is_alone)
            return
        # By itself, a new folder is finished with its one rename.
        marker = self._markers.pop() if is_alone else self._markers[0]
        os.replace(marker.hidden_path, os.path.join(self._hidden, os.path.basename(self._marker)))
        try:
            os.rename(self._hidden, self._path)
        except OSError:
            self._check_again()
            raise

    def _move_into_place(self) -> None:
        if self._is_new:
            return
        for path in self._replaced:
            os.remove(path)
        for folder in set(map(os.path.dirname, self._replaced)):
            with contextlib.suppress(OSError):  # It still holds something.
                os.rmdir(folder)
        _move_content(self._hidden, self._path)

    def _clean_up(self) -> None:
        for left in left_by_killed_writers(self._output, self._volume):
            shutil.rmtree(left, ignore_errors=True)
        super()._clean_up()

    def discard(self) -> None:
        if os.getpid() == self._process:
            shutil.rmtree(self._hidden, ignore_errors=True)
        super().discard()


class _BucketFolderPublication(FolderPublication):
    """The files wait in a temporary folder, and are uploaded while the marker says "unfinished"."""

    def _prepare(self) -> str:
        self._is_new = False
        Publication.__init__(self, self._marker, self._overwrite)
        self._check_free(self._marker)
        self._earlier()
        return tempfile.mkdtemp(prefix="feedmill-")

    def publish(self, unfinished: bytes, finished: bytes) -> None:
        self._marker_contents = unfinished, finished
        self._submit()

    def _mark_unfinished(self, is_alone: bool) -> None:
        self._volume.put(self._marker, self._marker_contents[0])

    def _mark_finished(self) -> None:
        self._volume.put(self._marker, self._marker_contents[1])

    def _move_into_place(self) -> None:
        def upload(path: str) -> None:
            name = os.path.relpath(path, self._hidden)
            self._volume.put(os.path.join(self._path, name), LocalFile(path).read())

        self._volume.remove(self._replaced)
        in_parallel(
            upload, [os.path.join(f, n) for f, _, names in os.walk(self._hidden) for n in names]
        )


def folder_publication(
    path: str, overwrite: bool, marker_name: str, earlier: Callable[[], list[str]]
) -> FolderPublication:
    kind = _BucketFolderPublication if is_url(path) else FolderPublication
    return kind(path, overwrite, marker_name, earlier)


def _move_content(source: str, target: str) -> None:
    with os.scandir(source) as listing:
        entries = list(listing)
    for entry in entries:
        path = f"{target}{os.sep}{entry.name}"
        if entry.is_dir() and os.path.isdir(path):
            _move_content(entry.path, path)
        else:
            os.rename(entry.path, path)
