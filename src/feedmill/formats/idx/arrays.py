"""One IDX file as an array."""

from feedmill.errors import FormatError
from feedmill.formats.idx.header import check_size, parse
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.stored_array import StoredArray
from feedmill.kernels.codes import Array
from feedmill.storage.compression import open_stream, peek
from feedmill.storage.files import File
from feedmill.storage.places import PathArgument, locate_file
from feedmill.storage.remote.urls import StorageOptions, using_options


def read_idx(path: PathArgument, *, storage_options: StorageOptions = None) -> Array:
    """The array in an IDX file, plain or compressed, with its stored type and shape.

    The array is writable and in native byte order. See also `write_idx`, and `open` for images
    together with their labels.
    """
    with using_options(storage_options):
        return read_array(locate_file(path))


def read_array(file: File) -> Array:
    """`read_idx` for a File."""
    return IdxArray(file).read()


class IdxArray(StoredArray):
    def __init__(self, file: File, sidecar: Sidecar | None = None) -> None:
        compression, head = peek(file)
        try:
            self.header = parse(head, file.path)
        except FormatError:
            with open_stream(file, compression) as stream:  # A broken stream says more.
                stream.read(len(head) + 1)
                stream.read(1)
            raise
        super().__init__(file, sidecar, compression, self.header.offset, *self.header)

    def check_size(self, size: int, is_exact: bool = True) -> None:
        check_size(self.header, size, self.file.path, is_exact)

    def values(self, data: Array, shape: tuple[int, ...]) -> Array:
        values = data.view(self.dtype)
        if not self.dtype.newbyteorder(">").isnative:
            values.byteswap(inplace=True)
        return values.reshape(shape)
