"""Training data from files into NumPy batches, and back.

The names in the manual's reference are public. The rest is private.
"""

from feedmill import kernels, readers, transforms
from feedmill._version import VERSION as __version__
from feedmill.catalog.loading import load
from feedmill.catalog.mnist import load_mnist
from feedmill.core.concat import concat
from feedmill.core.dataset import Dataset, from_arrays
from feedmill.core.field import Field
from feedmill.core.indexable import from_indexable
from feedmill.core.ragged import Ragged
from feedmill.errors import DownloadError, FeedmillError, FormatError, SchemaError
from feedmill.formats.idx import read_idx, write_idx
from feedmill.formats.reading import open, splits
from feedmill.formats.tfrecord.examples import decode_example, encode_example
from feedmill.formats.tfrecord.records import RecordWriter, read_records
from feedmill.formats.writing import write
from feedmill.pipeline.loader import Loader
from feedmill.tools.audit import audit
from feedmill.tools.verify import verify

__all__ = [
    "Dataset",
    "DownloadError",
    "FeedmillError",
    "Field",
    "FormatError",
    "Loader",
    "Ragged",
    "RecordWriter",
    "SchemaError",
    "__version__",
    "audit",
    "concat",
    "decode_example",
    "encode_example",
    "from_arrays",
    "from_indexable",
    "kernels",
    "load",
    "load_mnist",
    "open",
    "read_idx",
    "read_records",
    "readers",
    "splits",
    "transforms",
    "verify",
    "write",
    "write_idx",
]
