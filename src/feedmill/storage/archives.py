"""The members of zip and tar archives, as Files. Nothing is extracted under a member's name."""

import contextlib
import io
import posixpath
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from feedmill.errors import FeedmillError, FormatError, warn
from feedmill.kernels.codes import Bytes, view
from feedmill.storage.bombs import LimitError, check_unpacked
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.storage.lazy import Lazy
from feedmill.storage.unpacked import seekable

if TYPE_CHECKING:
    import tarfile
    import zipfile

# zipfile unpacks these without a bound, whatever size the member claims.
_UNBOUNDED_METHODS = {12: "bzip2", 14: "LZMA"}


def archive_kind(file: File) -> str | None:
    """By content: "zip", "tar" (which may be compressed) or None."""
    compression, head = peek(file)
    if compression is None and head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    return "tar" if head[257:262] == b"ustar" else None


def members(file: File) -> list[File]:
    """The regular files in an archive. A compressed tar is unpacked into the cache first."""
    with archive_errors(file):
        return list((_Zip(file) if archive_kind(file) == "zip" else _Tar(file)).members)


@contextlib.contextmanager
def archive_errors(file: File) -> Iterator[None]:
    """Turn the many errors of zipfile and tarfile into one that names the file."""
    try:
        yield
    except (FeedmillError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        message = f"the archive cannot be read ({error}). Download or copy it again."
        raise FormatError(message, file.path) from error


class _Archive:
    file: File
    members: list["_Member"]


class _Member(File):
    def __init__(self, archive: _Archive, inner_path: str, size: int) -> None:
        self._archive = archive
        self._inner_path = posixpath.normpath(inner_path).lstrip("/")
        self._size = size
        self.path = f"{archive.file.path}/{self._inner_path}"
        self.is_local = archive.file.is_local

    @property
    def address(self) -> str:
        return f"{self._archive.file.address}/{self._inner_path}"

    @property
    def size(self) -> int:
        return self._size

    def version(self) -> str:
        return self._archive.file.version()

    def siblings(self) -> list[File]:
        folder = posixpath.dirname(self._inner_path)
        return [m for m in self._archive.members if posixpath.dirname(m._inner_path) == folder]


class _Tar(_Archive):
    def __init__(self, file: File) -> None:
        import tarfile

        self.file = file
        content = seekable(file, peek(file)[0])
        with tarfile.open(fileobj=content.stream(), mode="r:") as archive:
            entries = {posixpath.normpath(entry.name): entry for entry in archive}
            # tarfile takes a damaged or missing header for the end of the archive.
            if content.read(archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"it is cut short or damaged at offset {archive.offset}")
        self.members, left_out = [], []
        for name, entry in entries.items():
            stored = entries.get(_link_target(entry), entry)
            if stored.isreg() and not stored.issparse():
                self.members.append(
                    _TarMember(self, name, stored.size, content, stored.offset_data)
                )
            elif entry.issym() or entry.islnk() or entry.issparse():
                left_out.append(name)
        if left_out:
            warn(
                f"{file.path} has {len(left_out)} links or sparse files, such as {left_out[0]!r}, "
                "that cannot be read in place and are left out. Unpack it to read them."
            )


def _link_target(entry: "tarfile.TarInfo") -> str:
    """The name in the archive that a link points to, or "" for any other entry."""
    if not (entry.issym() or entry.islnk()):
        return ""
    folder = posixpath.dirname(entry.name) if entry.issym() else ""
    return posixpath.normpath(posixpath.join(folder, entry.linkname))


class _TarMember(_Member):
    def __init__(self, archive: _Tar, name: str, size: int, content: File, offset: int) -> None:
        super().__init__(archive, name, size)
        self.is_local = content.is_local
        self._content = content
        self._offset = offset

    @property
    def stored_size(self) -> float:
        return self.size * self._content.stored_size / self._content.size

    def read_into(self, offset: int, out: Bytes) -> None:
        self._content.read_into(self._offset + offset, out)


class _Zip(_Archive):
    def __init__(self, file: File) -> None:
        self.file = file
        self._opened: Lazy[zipfile.ZipFile] = Lazy(per_process=True)
        entries = {entry.filename: entry for entry in self.opened().infolist()}
        # Of them all, since a bomb may be many small members, or members that overlap.
        check_unpacked(sum(e.file_size for e in entries.values()), file.stored_size, file.path)
        self.members = [_ZipMember(self, e) for e in entries.values() if not e.is_dir()]

    def opened(self) -> "zipfile.ZipFile":
        import zipfile

        return self._opened.get(lambda: zipfile.ZipFile(seekable(self.file, None).stream()))


class _ZipMember(_Member):
    is_seekable = False

    def __init__(self, archive: _Zip, entry: "zipfile.ZipInfo") -> None:
        name = entry.filename
        if not entry.flag_bits & 0x800:  # Many tools write UTF-8 names without saying so.
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        super().__init__(archive, name.replace("\\", "/"), entry.file_size)
        self._zip = archive
        self._name_in_zip = entry.filename
        self._packed_size = entry.compress_size
        self._method = entry.compress_type

    @property
    def stored_size(self) -> float:
        outer = self._zip.file
        return min(self._packed_size, outer.size) * outer.stored_size / outer.size

    def stream(self) -> BinaryIO:
        if method := _UNBOUNDED_METHODS.get(self._method):
            message = f"zip members packed with {method} are not read. Unpack the archive first."
            raise LimitError(message, self.path)
        check_unpacked(self.size, self.stored_size, self.path)
        with archive_errors(self):
            return cast(BinaryIO, _ZipStream(self, self._zip.opened().open(self._name_in_zip)))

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
        with archive_errors(self._member):
            return int(self._stream.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with archive_errors(self._member):
            return int(self._stream.readinto(view(buffer)))

    def close(self) -> None:
        self._stream.close()
        super().close()
