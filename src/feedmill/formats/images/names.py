"""The names of an export's files and class folders."""

import re
import threading
import unicodedata
from collections.abc import Sequence

from feedmill.storage.places import SIDECAR_SUFFIX, is_hidden

SIDECAR_NAME = f"image-folder{SIDECAR_SUFFIX}"
# HEIC and the like are listed so that they are reported, not passed over.
_SUFFIXES = "png jpg jpeg jpe jfif bmp webp tif tiff gif ppm pgm pbm heic heif avif jxl"
IMAGE_SUFFIXES = tuple(f".{suffix}" for suffix in _SUFFIXES.split())
NUMBERED = re.compile(r"(?P<row>[0-9]{1,18})(?:-(?P<label>-?[0-9]{1,20}))?\.[A-Za-z]+")

_UNSAFE = re.compile(r'[<>:"/\\|?*%]|^[. ]|[. ]\Z')
_DEVICE = re.compile(
    r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE
)
_LONGEST_BYTES = 120  # File systems take 255, but Windows limits the whole path to 260.


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


class ClassFolders:
    """A folder name for each label that is safe, and distinct, on every file system."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._taken = {_folded(SIDECAR_NAME)}
        self._lock = threading.Lock()
        self.names: dict[int, str] = {}
        for label, name in enumerate(classes):
            self._add(label, _safe(name))

    def of(self, label: int) -> str:
        if label not in self.names:
            with self._lock:
                if label not in self.names:
                    self._add(label, str(label))
        return self.names[label]

    def _add(self, label: int, name: str) -> None:
        while not name or _folded(name) in self._taken:
            name += f"~{label}"
        self._taken.add(_folded(name))
        self.names[label] = name


def _folded(name: str) -> str:
    """What a file system that ignores case and the form of accents sees."""
    return unicodedata.normalize("NFD", name.upper().casefold())


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))


def _safe(name: str) -> str:
    text = _UNSAFE.sub(lambda match: _escaped(match[0]), name)
    text = "".join(c if c.isprintable() else _escaped(c) for c in text)
    if _DEVICE.fullmatch(text) or is_hidden(text):
        text = _escaped(text[0]) + text[1:]
    return text if len(text.encode()) <= _LONGEST_BYTES else _safe(name[: len(name) * 3 // 4])


def without_line_number(name: str) -> str:
    """`1.jpg#2`, as lists of captions write it, means `1.jpg`."""
    start, _, number = name.rpartition("#")
    return start if number.isdigit() and is_image_name(start) else name
