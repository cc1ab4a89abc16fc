"""The cache: what is derived from users' files, built once under a lock, safe to delete.

    CACHE/v1/derived/PLACE/KIND.STATE

PLACE is a hash of the files' addresses and STATE one of their sizes and times, and of the
kind's version. So an entry is never found again once a file or the kind's layout has changed,
and its successor removes it.
"""

import atexit
import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence

from feedmill import kernels
from feedmill.kernels.codes import Bytes, view
from feedmill.storage.disk import DISK
from feedmill.storage.drafts import Draft, Sink, hidden_path, left_by_killed_writers
from feedmill.storage.files import File, LocalFile

TOP_FOLDER = "v1"
# A File's version begins so if what is derived from it must not outlive the process.
THIS_RUN_ONLY = "this run only:"


def root() -> str:
    """The cache folder, which may not exist yet."""
    if chosen := os.environ.get("FEEDMILL_CACHE"):
        return os.path.abspath(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_dir("feedmill", appauthor=False)


@functools.cache
def _temporary_root() -> str:
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix="feedmill-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child must leave it to its parent.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def writable_folder(*parts: str) -> str:
    """A folder in the cache or, where that cannot be written, one that lasts for this process."""
    folder = os.path.join(root(), TOP_FOLDER, *parts)
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return _temporary_folder(*parts)


def _temporary_folder(*parts: str) -> str:
    folder = os.path.join(_temporary_root(), *parts)
    os.makedirs(folder, exist_ok=True)
    return folder


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """Hold the lock for building `path`. The system frees it when its holder dies."""
    import filelock

    with contextlib.ExitStack() as stack:
        # Entries are published atomically, so without locks the only loss is work done twice.
        with contextlib.suppress(OSError, NotImplementedError):
            stack.enter_context(filelock.FileLock(f"{path}.lock"))
        yield


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()[:32]


class CacheEntry:
    """The place in the cache for one kind of thing derived from some files.

    Raise `version` whenever the kind's bytes change their layout or their meaning.
    """

    def __init__(self, files: Sequence[File], kind: str, *, version: int) -> None:
        addresses, versions = [f.address for f in files], [f.version() for f in files]
        self._is_temporary = any(text.startswith(THIS_RUN_ONLY) for text in versions)
        self._parts = "derived", _digest(addresses + versions * self._is_temporary)
        self._kind = kind
        self._name = f"{kind}.{_digest([str(version), *versions])}"

    @property
    def path(self) -> str:
        """Where the entry is if it has been built."""
        top = _temporary_root() if self._is_temporary else os.path.join(root(), TOP_FOLDER)
        return os.path.join(top, *self._parts, self._name)

    @contextlib.contextmanager
    def building(self) -> Iterator[str]:
        """Yields a path to publish the entry at. Look first: it may be there by now."""
        folder = (_temporary_folder if self._is_temporary else writable_folder)(*self._parts)
        with locked(os.path.join(folder, self._kind)):
            with contextlib.suppress(OSError):
                for name in os.listdir(folder):
                    kind, _, state = name.rpartition(".")
                    if kind == self._kind and state != "lock" and name != self._name:
                        os.remove(os.path.join(folder, name))
            yield os.path.join(folder, self._name)

    def file(self, write: Callable[[Draft], None]) -> LocalFile:
        """The entry as a file, which `write` fills first if it is absent. For large entries."""
        if os.path.exists(self.path):
            return LocalFile(self.path)
        with self.building() as path:
            if not os.path.exists(path):
                with _replacing(path) as draft:
                    write(draft)
        return LocalFile(path)

    def get(self) -> memoryview | None:
        """What `get_or_compute` stored, if it is there and sound."""
        return _read_checked(self.path)

    def get_or_compute(self, compute: Callable[[], Bytes]) -> memoryview:
        """The stored bytes, computed first if they are absent or damaged."""
        if (content := self.get()) is not None:
            return content
        with self.building() as path:
            if (content := _read_checked(path)) is None:
                content = view(compute())
                checksum = kernels.run.crc32c(content).to_bytes(4, "little")
                with (
                    contextlib.suppress(OSError),  # On a full disk, memory serves.
                    _replacing(path) as draft,
                    Sink(draft, durable=False) as sink,
                ):
                    sink.write(content)
                    sink.write(checksum)
                    sink.finish()
        return content


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[Draft]:
    DISK.remove(left_by_killed_writers(path))
    draft = Draft(path, hidden_path(path))
    try:
        yield draft
        os.replace(draft.hidden_path, path)
    finally:
        DISK.remove([draft.hidden_path])


def _read_checked(path: str) -> memoryview | None:
    try:
        with open(path, "rb") as file:
            stored = memoryview(file.read())
    except OSError:
        return None
    content = stored[:-4]
    return content if stored[-4:] == kernels.run.crc32c(content).to_bytes(4, "little") else None
