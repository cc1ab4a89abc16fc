"""Reading pickles of arrays and plain values, without running any code that they name.

Not even NumPy's own constructors are handed to a pickle: `ndarray(buffer=...)` and a dtype's
state can make an array of objects out of arbitrary addresses. Each allowed name gets a stand-in
that checks its arguments.
"""

import math
import pickle
import re
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from feedmill import limits
from feedmill.errors import FormatError
from feedmill.formats.diagnosis import describe
from feedmill.kernels.codes import Array, Bytes, view

_PLAIN_DTYPE = re.compile(r"[biufcSU]\d{1,6}|O[48]?")
_SMALL_INTS = re.compile(b"(?s)(?:K.)*+")
_SHARED_BYTES = 1 << 17  # Longer content is not copied out of the pickle.
_ITEM_BYTES = 64  # About what a Python object takes.


def is_pickle(head: bytes) -> bool:
    """Whether content begins as a pickle does. Before protocol 2, only a dict can be told."""
    return re.match(rb"\x80[\x02-\x05][\]})(c\x95]|\(dp\d\n|\}q[\0\x01]", head) is not None


def load_pickle(data: Bytes, path: str) -> Any:
    """The value in an uncompressed pickle of any protocol. `path` is for messages.

    Python 2's strings come as bytes, but the keys of a dict are always str. Arrays may be
    read-only views of `data`. A pickle that names anything else than arrays raises FormatError.
    """
    stream = _Stream(view(data).toreadonly())
    try:
        most = max(limits.TRUSTED_BYTES, limits.HELD_RATIO * len(stream.data))
        return _Resolver(most).resolved(_Unpickler(stream).load(), 0)
    except _RefusedError as error:
        raise FormatError(
            f"the pickle names {error.args[0]!r:.200}, which is refused: loading it could run "
            "code. Only NumPy arrays and plain values are read. If you trust the file, load it "
            "with pickle yourself and pass the arrays to from_arrays.",
            path,
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Unpickling damaged bytes can raise anything.
        head = bytes(stream.data[:512])
        if not is_pickle(head):
            raise FormatError(f"expected a Python pickle. {describe(head)}", path) from None
        state = f"damaged ({type(error).__name__}: {error!s:.200})"
        if isinstance(error, EOFError):
            state = f"cut short: it needs more than its {len(stream.data):,} bytes"
        message = f"the pickle is {state}. Download or copy the file again."
        raise FormatError(message, path, offset=stream.offset) from None


class _Stream:
    """What an unpickler reads from. A read is never short."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.offset = 0

    def read(self, size: int) -> Any:
        part = self.data[self.offset : self.offset + size]
        if len(part) != size:
            raise EOFError
        self.offset += size
        return part if size > _SHARED_BYTES else part.tobytes()

    def readline(self) -> bytes:
        end = re.compile(b"\n").search(self.data, self.offset)
        if end is None:
            raise EOFError
        return bytes(self.read(end.end() - self.offset))


class _RefusedError(Exception):
    """Carries what the pickle asked for."""


class _Pending:
    """An array or a dtype. A pickle creates it first, and gives it its content afterwards."""

    __slots__ = ("_complete", "value")

    def __init__(self, value: Any, complete: Callable[[Any, Any], Any]) -> None:
        self.value = value
        self._complete = complete

    def __setstate__(self, state: Any) -> None:
        self.value = self._complete(self.value, state)


class _StandIn:
    """A function that a pickle can call, but cannot give attributes."""

    __slots__ = ("_function",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __setstate__(self, state: Any) -> None:
        raise ValueError("it tries to change a function")


def _text(value: Any) -> Any:
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin1")


def _dtype(code: Any, *flags: Any) -> _Pending:
    if not _PLAIN_DTYPE.fullmatch(_text(code)):
        raise _RefusedError(f"numpy.dtype({_text(code)})")
    plain = np.dtype("O" if _text(code).startswith("O") else _text(code))
    return _Pending(plain, lambda dtype, state: dtype.newbyteorder(_text(state[1])))


def _from_buffer(raw: Any, dtype: _Pending, shape: Any, order: Any, axes: Any = None) -> Array:
    # frombuffer refuses objects, and reshape a size that the content does not have.
    flat = np.frombuffer(raw.encode("latin1") if isinstance(raw, str) else raw, dtype.value)
    if axes is not None:
        return flat.reshape(shape).transpose(axes)
    return flat.reshape(shape, order=_text(order))


def _filled_array(_: Any, state: Any) -> Array:
    shape, dtype, is_fortran, content = state[-4:]
    if dtype.value.kind != "O":
        return _from_buffer(content, dtype, shape, "F" if is_fortran else "C")
    if not isinstance(content, list) or len(content) != math.prod(map(int, shape)):
        raise ValueError("an array's content does not fill its shape")
    return np.fromiter(content, object, len(content)).reshape(shape)


def _latin1_bytes(text: str = "", encoding: str = "latin1") -> bytes:
    if encoding not in ("latin1", "latin-1"):
        raise _RefusedError(f"_codecs.encode(..., {encoding:.40})")
    return text.encode("latin1")


def _key(key: Any) -> Any:
    """Hashing tuples inside tuples can take for ever, or overflow the stack."""
    if isinstance(key, tuple) and any(isinstance(part, tuple) for part in key):
        raise ValueError("a key has tuples inside tuples")
    return key


def _no_direct_array(*arguments: Any) -> None:
    raise _RefusedError("numpy.ndarray(...)")


_ALLOWED: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": _no_direct_array,  # Sound pickles only pass it to _reconstruct.
    "numpy.dtype": _dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: _Pending(None, _filled_array),
    "numpy.core.multiarray.scalar": lambda dtype, raw: _from_buffer(raw, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": lambda *parts: _Pending(_from_buffer(*parts), _filled_array),
    "_codecs.encode": _latin1_bytes,
    "builtins.bytes": _latin1_bytes,
    "collections.OrderedDict": lambda pairs=(): {_key(key): item for key, item in pairs},
}


# The unpickler that is written in C allocates whatever a damaged index or length asks for.
class _Unpickler(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]

    def __init__(self, stream: _Stream) -> None:
        super().__init__(stream, encoding="bytes")
        self._stream = stream

    def _skip_frame(self) -> None:
        self._stream.read(8)  # A frame only says how much to buffer.

    def _load_small_ints(self: Any) -> None:
        """A whole run of them at once: labels come in lists of thousands."""
        run = _SMALL_INTS.match(self._stream.data, self._stream.offset + 1)
        self.stack.extend(self._stream.read(1 + (len(run[0]) if run else 0))[::2])

    def _set_item(self: Any) -> None:
        _key(self.stack[-2])
        self.load_setitem()

    def _set_items(self: Any) -> None:
        self.stack[::2] = map(_key, self.stack[::2])
        self.load_setitems()

    def _load_dict(self: Any) -> None:
        self.stack[::2] = map(_key, self.stack[::2])
        self.load_dict()

    def _refuse_set(self) -> None:
        raise _RefusedError("builtins.set")  # Which is how earlier protocols ask for one.

    dispatch[pickle.SETITEM[0]] = _set_item
    dispatch[pickle.SETITEMS[0]] = _set_items
    dispatch[pickle.DICT[0]] = _load_dict
    dispatch[pickle.EMPTY_SET[0]] = dispatch[pickle.FROZENSET[0]] = _refuse_set
    dispatch[pickle.FRAME[0]] = _skip_frame
    dispatch[pickle.BININT1[0]] = _load_small_ints

    def find_class(self, module: str, name: str) -> _StandIn:
        usual = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if f"{usual}.{name}" not in _ALLOWED:
            raise _RefusedError(f"{module}.{name}")
        return _StandIn(_ALLOWED[f"{usual}.{name}"])

    def get_extension(self, code: int) -> None:
        raise _RefusedError(f"copyreg extension {code}")


class _Resolver:
    """Puts arrays in place of their stand-ins. What is shared is worked out once.

    It counts each time, though: lists that share lists make a few bytes stand for terabytes.
    """

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._done: dict[int, tuple[Any, int]] = {}

    def resolved(self, value: Any, depth: int) -> Any:
        if isinstance(value, _StandIn):
            raise ValueError("it holds a function, not data")
        if not isinstance(value, _Pending | dict | list | tuple | memoryview):
            self._count(_own_size(value))
            return value
        if depth > limits.NESTING:
            raise ValueError(f"values are nested more than {limits.NESTING} deep")
        if id(value) in self._done:
            self._count(self._done[id(value)][1])
        else:
            before = self._room
            rebuilt = _rebuilt(value, lambda item: self.resolved(item, depth + 1))
            self._count(_own_size(rebuilt))
            self._done[id(value)] = rebuilt, before - self._room
        return self._done[id(value)][0]

    def _count(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ValueError("it repeats its values over the limit of feedmill.limits.HELD_RATIO")


def _own_size(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return _ITEM_BYTES * len(value)
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", 0)


def _rebuilt(value: Any, resolve: Callable[[Any], Any]) -> Any:
    if isinstance(value, memoryview):
        return value.tobytes()
    if isinstance(value, dict):
        return {_text(key): resolve(item) for key, item in value.items()}
    if not isinstance(value, _Pending):
        is_plain = set(map(type, value)) <= {int, float}
        return value if is_plain else type(value)(map(resolve, value))
    array = value.value
    if isinstance(array, np.ndarray) and array.dtype == object:
        return np.fromiter(map(resolve, array.flat), object, array.size).reshape(array.shape)
    return array
