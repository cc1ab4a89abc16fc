"""A compressed tar of CIFAR batches, read into memory in one pass and never extracted."""

import posixpath
import weakref
from collections.abc import Callable

from feedmill.formats.cifar.conventions import METADATA, may_be_batch
from feedmill.kernels.codes import Array, Bytes, view
from feedmill.storage import archives
from feedmill.storage.bombs import check_held
from feedmill.storage.files import File
from feedmill.storage.lazy import Lazy
from feedmill.storage.names import SIDECAR_SUFFIX, is_hidden, natural_key
from feedmill.storage.progress import progress
from feedmill.storage.tar import TarReader

# How far to look for a sign of CIFAR. Every compressed tar that is opened pays for this.
_GLANCE_MEMBERS = 32
_GLANCE_BYTES = 8 << 20
_HEAD_BYTES = 4096


def begins_with(file: File, is_sign: Callable[[str, int, bytes], bool]) -> bool:
    """Whether `is_sign(name, size, first bytes)` holds for one of the first members."""
    with TarReader(file) as reader:
        for number, member in enumerate(reader):
            head = reader.read(member, _HEAD_BYTES)
            if head and is_sign(posixpath.basename(member.name), member.size, head):
                return True
            if number >= _GLANCE_MEMBERS or member.offset + member.size > _GLANCE_BYTES:
                break
    return False


def _is_wanted(path: str) -> bool:
    name = posixpath.basename(path)
    is_ours = may_be_batch(name) or name in METADATA or name.endswith(SIDECAR_SUFFIX)
    return is_ours and not any(map(is_hidden, path.split("/")))


def _read_members(file: File) -> dict[str, Array]:
    contents: dict[str, Array] = {}
    total = 0
    with (
        progress(f"Reading {file.name}", None) as advance,
        TarReader(file, None, advance) as reader,
    ):
        for member in reader:
            if member.link in contents:
                contents[member.name] = contents[member.link]
            elif member.link is None and _is_wanted(member.name):
                total += member.size
                check_held(total, file)
                contents[member.name] = reader.read_array(member)
    return contents


class CifarArchive(archives.Archive):
    """It pickles without its content, which a copy reads again when it is needed."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._contents: Lazy[dict[str, Array]] = Lazy()
        self._opened: set[str | None] = set()

    @property
    def contents(self) -> dict[str, Array]:
        return self._contents.get(lambda: _read_members(self.file))

    def members(self) -> list[File]:
        return [CifarMember(self, path) for path in sorted(self.contents, key=natural_key)]

    def member(self, path: str) -> File | None:
        return CifarMember(self, path) if path in self.contents else None

    def note_opened(self, split: str | None, split_count: int) -> None:
        """Once each split has been opened, only their Datasets keep the content in memory."""
        self._opened.add(split)
        if len(self._opened) == split_count and _awaited == [self]:
            _awaited.clear()


# Splits are opened one after another, and must not cost a pass each.
_in_use: weakref.WeakValueDictionary[tuple[str, str, str], CifarArchive] = (
    weakref.WeakValueDictionary()
)
_awaited: list[CifarArchive] = []


def archive_of(file: File) -> CifarArchive:
    key = file.path, file.address, file.version()
    archive = _in_use.get(key)
    if archive is None:
        archive = _in_use[key] = CifarArchive(file)
        _awaited[:] = [archive]
    return archive


class CifarMember(archives.Member):
    archive: CifarArchive

    def __init__(self, archive: CifarArchive, inner_path: str) -> None:
        super().__init__(archive, inner_path, len(archive.contents[inner_path]))

    @property
    def content(self) -> Array:
        return self.archive.contents[self.inner_path]

    @property
    def stored_size(self) -> float:
        return min(self.size, self.archive.file.stored_size)

    def read_into(self, offset: int, out: Bytes) -> None:
        room = view(out)
        room[:] = view(self.content)[offset : offset + len(room)]
