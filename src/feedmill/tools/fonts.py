"""Drawing a line of text in any script, with whichever installed fonts have its letters."""

import functools
import os
from collections.abc import Iterator
from typing import Any, TypeAlias

from PIL import ImageDraw, ImageFont

_SIZE = 12
_REMEMBERED_TEXTS = 4096
_NOT_A_LETTER = "\U0010fffd"  # Private use, so a font draws its "missing" box for it.
_SYSTEM_FOLDERS = (
    "~/.fonts",
    "~/.local/share/fonts",
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/Library/Fonts",
    "/Library/Fonts",
    "/System/Library/Fonts",
    "$WINDIR/Fonts",
    "$LOCALAPPDATA/Microsoft/Windows/Fonts",
)
_STYLES = ("bold", "italic", "oblique", "light", "thin", "black", "condensed", "mono", "math")

Font: TypeAlias = Any  # Pillow's two kinds of font have no common base in every release.
Runs: TypeAlias = list[tuple[str, Font]]


def _installed() -> list[str]:
    """Font files, plain sans-serif ones first."""
    paths = [
        os.path.join(folder, name)
        for root in _SYSTEM_FOLDERS
        for folder, _, names in os.walk(os.path.expandvars(os.path.expanduser(root)))
        for name in names
        # macOS's LastResort has a placeholder for every letter.
        if name.lower().endswith((".ttf", ".otf", ".ttc")) and not name.startswith("LastResort")
    ]

    def rank(path: str) -> tuple[bool, bool, str]:
        name = os.path.basename(path).lower()
        return any(style in name for style in _STYLES), "sans" not in name, name

    return sorted(paths, key=rank)


def _opened(path: str, size: int) -> Font:
    try:
        return ImageFont.truetype(os.path.expanduser(path), size)
    except OSError:
        cause = "is no TrueType or OpenType font" if os.path.exists(path) else "was not found"
        raise ValueError(f"the font {path!r} {cause}; name a .ttf, .otf or .ttc file") from None


def _has(font: Font, letter: str) -> bool:
    def look(text: str) -> tuple[object, bytes]:
        return font.getbbox(text), bytes(font.getmask(text))

    try:
        return letter == " " or look(letter) != look(_NOT_A_LETTER)
    except (OSError, UnicodeError):  # A broken glyph, or a Pillow that has only its bitmap font.
        return letter.isascii()


class Fonts:
    """The fonts of one picture. Installed fonts are opened only when Pillow's own will not do."""

    def __init__(self, first: str | os.PathLike[str] | None = None, size: int = _SIZE) -> None:
        """`first` is a font file to prefer."""
        self._size = size
        self.line_height = size * 4 // 3
        self._chosen: list[Font] = [ImageFont.load_default(size)]
        if first is not None:
            self._chosen.insert(0, _opened(os.fspath(first), size))
        self._font_for = functools.lru_cache(_REMEMBERED_TEXTS)(self._search)

    def _candidates(self) -> Iterator[Font]:
        yield from self._chosen
        for path in _installed():
            try:
                yield ImageFont.truetype(path, self._size)
            except (OSError, ImportError):  # Not a font that can be drawn at this size.
                continue

    def _search(self, letters: str) -> Font | None:
        font = next((f for f in self._candidates() if all(_has(f, c) for c in letters)), None)
        if font is not None and font not in self._chosen:
            self._chosen.append(font)
        return font

    def runs(self, text: str) -> Runs | None:
        """The text in pieces, each with its font, or None if some letter is in no font."""
        # One font for all of it keeps joined and right-to-left scripts right.
        if font := self._font_for(text):
            return [(text, font)]
        runs: Runs = []
        for letter in text:
            if runs and _has(runs[-1][1], letter):
                runs[-1] = runs[-1][0] + letter, runs[-1][1]
            elif font := self._font_for(letter):
                runs.append((letter, font))
            else:
                return None
        return runs

    def draw(self, pen: ImageDraw.ImageDraw, runs: Runs, middle: int, top: int, room: int) -> None:
        """Draw centred on `middle`, cut short with dots where wider than `room`."""
        dots = (self.runs("...") or []) if self.width(runs) > room else []
        while runs and self.width(runs + dots) > room:
            text, font = runs[-1]
            runs = runs[:-1] + [(text[:-1], font)] * (len(text) > 1)
        left = middle - round(self.width(runs + dots) / 2)
        for text, font in runs + dots:
            pen.text((left, top + self._size), text, "black", font, anchor="ls")
            left += round(font.getlength(text))

    @staticmethod
    def width(runs: Runs) -> float:
        return float(sum(font.getlength(text) for text, font in runs))
