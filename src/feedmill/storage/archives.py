"""The members of zip and tar archives, as Files. Nothing is extracted under a member's name."""

import codecs
import contextlib
import io
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, cast

from feedmill.errors import FeedmillError, FormatError
from feedmill.kernels.codes import Bytes, view
from feedmill.storage.bombs import LimitError, check_unpacked
from feedmill.storage.compression import peek
from feedmill.storage.files import File, UnskippableError
from feedmill.storage.lazy import Lazy
from feedmill.storage.unpacked import seekable

if TYPE_CHECKING:
    import zipfile

# zipfile lacks most of these, and unpacks bzip2 and LZMA without a bound.
_UNREADABLE_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "zstd", 95: "xz", 98: "PPMd"}
_IS_ENCRYPTED = 1


def archive_kind(file: File) -> Literal["zip", "tar"] | None:
    """By content. A tar may be compressed."""
    compression, head = peek(file)
    if compression is None and head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    return "tar" if head[257:262] == b"ustar" else None


def members(file: File, encoding: str | None = None) -> list[File]:
    """The regular files in an archive. A compressed tar is unpacked into the cache first.

    `encoding` is that of the names which the archive does not mark as UTF-8. A member may itself
    be an archive; a plain tar in a plain tar is read in place.
    """
    if encoding is not None:
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise ValueError(f"encoding is {encoding!r}, which Python does not know") from None
    return (_Zip if archive_kind(file) == "zip" else _Tar)(file, encoding).members()


class Archive(ABC):
    """Members are known by their paths inside it. Of two with one path, the later counts."""

    file: File

    @abstractmethod
    def members(self) -> list[File]: ...

    @abstractmethod
    def member(self, path: str) -> File | None: ...


class _ListedArchive(Archive):
    _members: dict[str, File]

    def members(self) -> list[File]:
        return list(self._members.values())

    def member(self, path: str) -> File | None:
        return self._members.get(path)


class Member(File):
    def __init__(self, archive: Archive, inner_path: str, size: int) -> None:
        self.archive = archive
        self.inner_path = inner_path
        self._size = size
        self.path = f"{archive.file.path}/{inner_path}"

    @property
    def address(self) -> str:
        return f"{self.archive.file.address}/{self.inner_path}"

    @property
    def size(self) -> int:
        return self._size

    def version(self) -> str:
        return self.archive.file.version()

    def sibling(self, name: str) -> File | None:
        path = posixpath.join(posixpath.dirname(self.inner_path), name)
        return None if "/" in name else self.archive.member(path)

    def siblings(self) -> list[File]:
        folder = self.path.rpartition("/")[0]
        return [file for file in self.archive.members() if file.path.rpartition("/")[0] == folder]


class _Tar(_ListedArchive):
    def __init__(self, file: File, encoding: str | None) -> None:
        from feedmill.storage.tar_listing import list_tar

        listing = list_tar(file, encoding)
        self.file, self.content = file, listing.content
        places = zip(listing.names(), listing.offsets.tolist(), listing.sizes.tolist(), strict=True)
        self._members = {
            name: _TarMember(self, name, offset, size) for name, offset, size in places
        }


class _TarMember(Member):
    def __init__(self, archive: _Tar, name: str, offset: int, size: int) -> None:
        super().__init__(archive, name, size)
        self.is_local = archive.content.is_local
        self._content = archive.content
        self._offset = offset

    @property
    def stored_size(self) -> float:
        return self.size * self._content.stored_size / self._content.size

    def container(self) -> tuple[File, int]:
        outermost, start = self._content.container()
        return outermost, start + self._offset

    def read_into(self, offset: int, out: Bytes) -> None:
        self._content.read_into(self._offset + offset, out)


@contextlib.contextmanager
def _zip_errors(file: File) -> Iterator[None]:
    """Turn the many errors of zipfile into one that names the file."""
    try:
        yield
    except (FeedmillError, MemoryError, Warning):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        message = f"the archive cannot be read ({error}). Download or copy it again."
        raise FormatError(message, file.path) from error


class _Zip(_ListedArchive):
    def __init__(self, file: File, encoding: str | None) -> None:
        from feedmill.storage.zip_names import names_of

        self.file = file
        self._opened: Lazy[zipfile.ZipFile] = Lazy(per_process=True)
        with _zip_errors(file):
            entries: Sequence[zipfile.ZipInfo] = self.opened().infolist()
        # Of them all, since a bomb may be many small members, or members that overlap.
        self.unpacked_size = sum(entry.file_size for entry in entries)
        check_unpacked(self.unpacked_size, file.stored_size, file.path)
        self._members = {}
        for number, name in enumerate(names_of(entries, encoding, file.path)):
            if not name.endswith("/"):
                path = posixpath.normpath(name).lstrip("/")
                self._members[path] = _ZipMember(self, path, number, entries[number])

    def opened(self) -> "zipfile.ZipFile":
        return self._opened.get(self._open)

    def _open(self) -> "zipfile.ZipFile":
        import zipfile

        opened = zipfile.ZipFile(seekable(self.file, None).stream())
        # zipfile counts its open members with no lock, and fails an assertion if the count runs
        # out. With no GIL it drifts. For a stream that zipfile was given, it serves nothing else.
        vars(opened)["_fileRefCnt"] = 1 << 62
        return opened


class _ZipMember(Member):
    is_seekable = False

    def __init__(self, archive: _Zip, path: str, number: int, entry: "zipfile.ZipInfo") -> None:
        super().__init__(archive, path, entry.file_size)
        self.is_local = archive.file.is_local
        self._zip = archive
        self._number = number
        self._packed_size = entry.compress_size

    @property
    def stored_size(self) -> float:
        """At least its share of the archive: one array of zeros among real ones is no bomb."""
        outer = self._zip.file
        share = max(self._packed_size / outer.size, self.size / max(1, self._zip.unpacked_size))
        return min(share, 1) * outer.stored_size

    def stream(self) -> BinaryIO:
        with _zip_errors(self):
            opened = self._zip.opened()
            entry = opened.infolist()[self._number]
            if entry.flag_bits & _IS_ENCRYPTED:
                raise UnskippableError("it is encrypted. Unpack the archive first.", self.path)
            if method := _UNREADABLE_METHODS.get(entry.compress_type):
                message = f"zip members packed with {method} are not read. Unpack the zip first."
                raise LimitError(message, self.path)
            return cast(BinaryIO, _ZipStream(self, opened.open(entry)))

    def read_into(self, offset: int, out: Bytes) -> None:
        with self.stream() as stream:
            stream.seek(offset)
            if cast(io.RawIOBase, stream).readinto(view(out)) != len(view(out)):
                raise FormatError("the member is shorter than the archive says.", self.path)


class _ZipStream(io.RawIOBase):
    def __init__(self, member: File, stream: Any) -> None:
        self._member = member
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        with _zip_errors(self._member):
            return int(self._stream.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _zip_errors(self._member):
            return int(self._stream.readinto(view(buffer)))

    def close(self) -> None:
        self._stream.close()
        super().close()
