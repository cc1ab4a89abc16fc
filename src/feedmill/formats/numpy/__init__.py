"""NumPy's .npy, one array, and .npz, a zip of them. An array's first axis counts the rows.

Nothing is unpickled, so arrays of objects are refused. `write` stores what NumPy has no plain
array for as several, which its sidecar describes:

    NAME            the values of all rows, end to end; bytes as uint8
    NAME.offsets    where each row begins in them, and at last where they end
    NAME.offsets2   the same for the next axis that varies, and so on; for bytes, the last
"""

from feedmill.formats.numpy import arrays, finding, reading, writing
from feedmill.formats.protocol import Format

FORMAT = Format(
    "numpy",
    "a NumPy .npy file",
    r"\.np[yz]",
    arrays.MAGIC,
    writer=writing.NumpyWriter,
    default_suffix=".npz",
    may_be_stray=True,
    is_columnar=True,
    inner_compressions=("gzip",),
    annotate=arrays.annotate,
    find=finding.find,
    read=reading.read,
)
