"""The loops that Python cannot run fast, in C, each with a NumPy twin that gives the same result.

Only `active` and `jpeg_decoder` are public.
"""

import contextlib
import functools
import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["active", "jpeg_decoder"]

_JPEG_MODULES = {"libjpeg-turbo": f"{__name__}._turbo", "simplejpeg": "simplejpeg", "pillow": None}


def _choose() -> ModuleType:
    wanted = os.environ.get("FEEDMILL_KERNELS", "")
    if wanted not in ("", "native", "python"):
        raise ValueError(f"FEEDMILL_KERNELS is {wanted!r}; set it to 'python' or leave it unset")
    if wanted != "python":
        try:
            return importlib.import_module(f"{__name__}._native")
        except ImportError:
            pass
    return importlib.import_module(f"{__name__}.twins")


# The package calls a kernel as `kernels.run.NAME(...)`. Its contract is the docstring of its twin.
# Buffers are C-contiguous, and index arrays are int64.
if TYPE_CHECKING:
    from feedmill.kernels import twins

    run = twins
else:
    run = _choose()


def active() -> str:
    """Which kernels run: "native" for C, or "python" for the NumPy twins."""
    return "native" if run.__name__.endswith("_native") else "python"


def jpeg_decoder() -> str:
    """What decodes JPEGs. From the fastest down: "libjpeg-turbo", "simplejpeg" or "pillow"."""
    return jpeg_library()[0]


@functools.cache
def jpeg_library() -> tuple[str, Any]:
    """The first decoder that loads, from the one that FEEDMILL_JPEG names on, and its module."""
    names = list(_JPEG_MODULES)
    wanted = os.environ.get("FEEDMILL_JPEG") or names[active() != "native"]
    if wanted not in names:
        raise ValueError(f"FEEDMILL_JPEG is {wanted!r}; set it to one of {names} or leave it unset")
    for name in names[names.index(wanted) : -1]:
        with contextlib.suppress(ImportError, ValueError):  # ValueError: built for another NumPy.
            return name, importlib.import_module(str(_JPEG_MODULES[name]))
    return names[-1], None
