"""Messages between two processes that take turns, with large arrays through shared memory.

The memory is a file with no name, so nothing is left behind however a process ends, and the size
of /dev/shm does not limit it. It is written and read, never mapped: a lack of memory is then an
error rather than a signal, and what arrives is the receiver's own. Only Linux has such files;
elsewhere everything goes through the pipe.
"""

import ctypes
import os
import pickle
import sys
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

_LEAST_SHARED_BYTES = 32 << 10
# From the C library, since conda's Python is built for systems too old for os.memfd_create.
_LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
_HAS_SHARED_FILES = hasattr(_LIBC, "memfd_create")
_CLOSE_ON_EXEC = 1


def _nameless_file() -> int:
    assert _LIBC is not None
    descriptor = int(_LIBC.memfd_create(b"feedmill", _CLOSE_ON_EXEC))
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


class Channel:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._memory: int | None = None

    def offer_memory(self, process_id: int) -> None:
        """Make the shared file, which the other end takes with `accept_memory`."""
        if _HAS_SHARED_FILES:
            self._memory = _nameless_file()
            reduction.send_handle(self.connection, self._memory, process_id)

    def accept_memory(self) -> None:
        if _HAS_SHARED_FILES:
            self._memory = reduction.recv_handle(self.connection)

    def pack(self, message: Any) -> tuple[bytes, list[int]]:
        """What to send for a message. If this raises, the channel is still in order."""
        sizes: list[int] = []
        offset = 0

        def stays_in_pipe(buffer: pickle.PickleBuffer) -> bool:
            nonlocal offset
            data = buffer.raw()
            if self._memory is None or len(data) < _LEAST_SHARED_BYTES or data.readonly:
                return True
            sizes.append(len(data))
            while len(data):
                try:
                    written = os.pwrite(self._memory, data, offset)
                except OSError as error:
                    error.add_note("There is no shared memory for a batch; use fewer workers.")
                    raise
                data, offset = data[written:], offset + written
            return False

        return pickle.dumps(message, 5, buffer_callback=stays_in_pipe), sizes

    def receive(self) -> Any:
        data, sizes = self.connection.recv()
        buffers, offset = [np.empty(size, np.uint8) for size in sizes], 0
        for unfilled in buffers:
            while len(unfilled):
                assert self._memory is not None
                if not (count := os.preadv(self._memory, [unfilled.data], offset)):
                    raise EOFError
                unfilled, offset = unfilled[count:], offset + count
        return pickle.loads(data, buffers=[buffer.data for buffer in buffers])

    def close(self) -> None:
        self.connection.close()
        memory, self._memory = self._memory, None
        if memory is not None:
            os.close(memory)
