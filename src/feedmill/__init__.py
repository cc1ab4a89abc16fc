"""Training data from files into NumPy batches, and back.

The names in the manual's reference are public. The rest is private.
"""

import importlib
from typing import TYPE_CHECKING

from feedmill import kernels
from feedmill._version import VERSION as __version__
from feedmill.errors import DownloadError, FeedmillError, FormatError, SchemaError

if TYPE_CHECKING:
    from feedmill import readers, transforms
    from feedmill.catalog.loading import load
    from feedmill.catalog.mnist import load_mnist
    from feedmill.core.concat import concat
    from feedmill.core.dataset import Dataset, from_arrays
    from feedmill.core.field import Field
    from feedmill.core.indexable import from_indexable
    from feedmill.core.ragged import Ragged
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

# Each is imported when it is first used, so that a program pays only for what it needs.
_SUBMODULES = ("limits", "readers", "transforms")
_MODULE_OF = {
    "load": "catalog.loading",
    "load_mnist": "catalog.mnist",
    "concat": "core.concat",
    "Dataset": "core.dataset",
    "from_arrays": "core.dataset",
    "Field": "core.field",
    "from_indexable": "core.indexable",
    "Ragged": "core.ragged",
    "read_idx": "formats.idx",
    "write_idx": "formats.idx",
    "open": "formats.reading",
    "splits": "formats.reading",
    "decode_example": "formats.tfrecord.examples",
    "encode_example": "formats.tfrecord.examples",
    "RecordWriter": "formats.tfrecord.records",
    "read_records": "formats.tfrecord.records",
    "write": "formats.writing",
    "Loader": "pipeline.loader",
    "audit": "tools.audit",
    "verify": "tools.verify",
}

if not TYPE_CHECKING:  # It would make every misspelt name pass.

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"feedmill.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'feedmill' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"feedmill.{_MODULE_OF[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
