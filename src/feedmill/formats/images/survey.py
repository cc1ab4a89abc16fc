"""Passes over many image files: for the Field that holds them, and for the broken ones."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from feedmill.codecs.pixels import Header
from feedmill.codecs.transcoding import portable_header, upright_pixels
from feedmill.core.decoding import common_field
from feedmill.core.field import Field
from feedmill.errors import FormatError, RowError, warn
from feedmill.formats.images.source import contents, spread
from feedmill.pipeline.workers import ordered_map
from feedmill.storage import cache
from feedmill.storage.files import File, UnskippableError, sizes_of
from feedmill.storage.progress import progress

T = TypeVar("T")

_WHOLE_FILES = 250_000  # Up to these, every image is looked at.
_WHOLE_BYTES = 512 << 20
_SAMPLE_FILES = 256  # For each suffix, so that a few PNGs among photos are seen.
_FILES_PER_TASK = 32


def image_field(files: Sequence[File], rotates: bool) -> Field:
    """The Field that holds these images. Broken ones have no say; reading reports them."""
    is_small = len(files) <= _WHOLE_FILES and sum(f.size for f in present(files)) <= _WHOLE_BYTES
    seen = present(files if is_small else _sample(files))

    def survey() -> bytes:
        headers = set(_each(seen, "Looking at images", lambda b: portable_header(b, rotates)))
        return json.dumps(sorted(header for header in headers if header)).encode()

    kind = "image-headers" if rotates else "stored-image-headers"
    entry = cache.CacheEntry(seen, kind, version=2)
    headers = [Header(*header) for header in json.loads(bytes(entry.get_or_compute(survey)))]
    if len({header.dtype for header in headers}) > 1:
        warn(
            f"{seen[0].path} is among both 8-bit and 16-bit images. All become uint16 and keep "
            "their values, so white is 255 in some and 65535 in others. Pass schema= to accept it."
        )
    if not headers:
        return Field("uint8", (None, None), encoding="png")
    return common_field(headers, sizes_may_vary=not is_small)


def broken(files: Sequence[File]) -> set[File]:
    """The files that are gone or cannot be decoded."""
    seen = present(files)

    def is_sound(blob: bytes) -> bool:
        with contextlib.suppress(RowError):
            return upright_pixels(blob, rotates=False).size > 0
        return False

    flags = cache.CacheEntry(seen, "sound-images", version=2).get_or_compute(
        lambda: bytes(map(bool, _each(seen, "Checking images", is_sound)))
    )
    return set(files) - {file for file, flag in zip(seen, flags, strict=True) if flag}


def present(files: Sequence[File]) -> list[File]:
    """Without links that lead nowhere."""

    def exists(file: File) -> bool:
        try:
            return file.size >= 0
        except FileNotFoundError:
            return False

    with contextlib.suppress(FileNotFoundError):
        sizes_of(files)
        return list(files)
    return list(filter(exists, files))


def _sample(files: Sequence[File]) -> list[File]:
    by_suffix: dict[str, list[File]] = {}
    for file in files:
        by_suffix.setdefault(file.path.rpartition(".")[2].lower(), []).append(file)
    return [file for alike in by_suffix.values() for file in spread(alike, _SAMPLE_FILES)]


def _each(files: Sequence[File], label: str, look: Callable[[bytes], T]) -> Iterator[T | None]:
    """`look` at each file's content. None stands for a file that a damaged archive withholds."""

    def work(group: Sequence[File]) -> list[T | None]:
        try:
            return list(map(look, contents(group)))
        except UnskippableError:
            raise
        except FormatError:
            return [work([file])[0] for file in group] if len(group) > 1 else [None]

    groups = (files[at : at + _FILES_PER_TASK] for at in range(0, len(files), _FILES_PER_TASK))
    results = ordered_map(work, groups)
    with contextlib.closing(results), progress(label, len(files), "files") as advance:
        for result in results:
            yield from result
            advance(len(result))
