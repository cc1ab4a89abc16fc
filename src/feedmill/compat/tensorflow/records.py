"""TensorFlow's ways to write and read whole records."""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from feedmill.compat.tensorflow.values import as_bytes
from feedmill.errors import warn
from feedmill.formats.tfrecord.records import RecordWriter, read_records
from feedmill.storage.places import as_output, as_path
from feedmill.storage.volumes import volume_of

# 1.x numbered them.
_COMPRESSIONS = {None: "", "": "", "ZLIB": "ZLIB", "GZIP": "GZIP", 0: "", 1: "ZLIB", 2: "GZIP"}
_open_writers: "weakref.WeakSet[TFRecordWriter]" = weakref.WeakSet()


def path_of(path: Any) -> str:
    path = path.item() if isinstance(path, np.ndarray) else path
    return as_path(os.fsdecode(path) if isinstance(path, bytes) else path)


class TFRecordOptions:
    """`compression_type` is "GZIP", "ZLIB" or "". The other arguments tune zlib in TensorFlow,
    which changes no record; here they have no effect."""

    def __init__(
        self,
        compression_type: str | int | None = None,
        flush_mode: int | None = None,
        input_buffer_size: int | None = None,
        output_buffer_size: int | None = None,
        window_bits: int | None = None,
        compression_level: int | None = None,
        compression_method: int | None = None,
        mem_level: int | None = None,
        compression_strategy: int | None = None,
    ) -> None:
        if compression_type not in _COMPRESSIONS:
            raise ValueError(f'compression_type is {compression_type!r}; use "GZIP", "ZLIB" or ""')
        self.compression_type = compression_type


class TFRecordWriter:
    """Writes a file, which replaces any earlier one when the writer is closed."""

    def __init__(self, path: Any, options: TFRecordOptions | str | None = None) -> None:
        chosen = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        compression = _COMPRESSIONS[chosen.compression_type].lower() or "none"
        name = as_output(path_of(path))
        self._path = volume_of(name).absolute(name)
        self._writer = RecordWriter(self._path, compression=compression, overwrite=True)
        self._at_end = weakref.finalize(self, _finish, self._writer, self._path, os.getpid())
        # Registered after the RecordWriter's own hook, which would discard the file, to run first.
        atexit.register(self._at_end)
        _open_writers.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        _open_writers.discard(self)
        atexit.unregister(self._at_end)
        if self._at_end.detach():
            self._writer.__exit__(*exception)

    def write(self, record: Any) -> None:
        """Add one record."""
        self._writer.write(as_bytes(record))

    def flush(self) -> None:
        """Does nothing: the file appears whole, on `close`."""

    def close(self) -> None:
        """Finish the file and make it appear."""
        self.__exit__(None, None, None)


class DatasetWriter:
    """`tf.data.experimental.TFRecordWriter`, which writes a whole dataset of strings."""

    def __init__(self, filename: Any, compression_type: str | None = None) -> None:
        self._path, self._options = filename, TFRecordOptions(compression_type)

    def write(self, dataset: Iterable[Any]) -> None:
        """Write each element, a serialized record, and finish the file."""
        with TFRecordWriter(self._path, self._options) as writer:
            for record in dataset:
                writer.write(record)


def _finish(writer: RecordWriter, path: str, process: int) -> None:
    if os.getpid() != process:
        return
    # Python keeps an uncaught exception here. At a prompt, that may be any earlier mistake.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if error is not None and not threading.main_thread().is_alive():
        writer.__exit__(type(error), error, None)
        warn(f"{path} was not written: the program failed before its TFRecordWriter was closed")
    else:
        writer.close()
        warn(f"the TFRecordWriter of {path} was never closed, and is finished now; call close()")


def tf_record_iterator(path: Any, options: TFRecordOptions | str | None = None) -> Iterator[bytes]:
    """Each record of a file. Content tells the compression, whatever `options` says."""
    name = path_of(path)
    if any(writer._path in (name, os.path.abspath(name)) for writer in _open_writers):
        raise RuntimeError(f"{name} is still being written; close() its TFRecordWriter first")
    return read_records(name)
