"""IDX, the format of MNIST. A dataset is an image file and a label file with one array each."""

from feedmill.formats.idx import annotation, finding, names, source, writing
from feedmill.formats.idx.arrays import read_array, read_idx
from feedmill.formats.idx.writing import write_idx
from feedmill.formats.protocol import Format

__all__ = ["FORMAT", "read_array", "read_idx", "write_idx"]

FORMAT = Format(
    "idx",
    "an IDX file",
    r"[-.]idx\d*(-\w+)?",
    rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]",
    is_columnar=True,
    annotate=annotation.annotate,
    find=finding.find,
    sidecar_name=names.sidecar_name,
    read=source.read,
    write=writing.write,
)
