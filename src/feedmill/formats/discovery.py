"""From a path to its format and its files, and which format is meant where there are several."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from feedmill.core.field import listed
from feedmill.errors import FormatError, remedied_by, warn
from feedmill.formats.diagnosis import Content, content_kind, describe
from feedmill.formats.file_columns import captured_splits, matching
from feedmill.formats.finding import find_splits
from feedmill.formats.patterns import match_paths, no_match_error
from feedmill.formats.protocol import AnnotatedSplits, Format, Splits
from feedmill.formats.registry import FORMAT_NAMES, all_formats, format_named
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Paths, Place, locate

_STRAY_FILES = 10  # So many pictures or tables may lie beside other data without being meant.
_STRAY_SHARE = 0.1  # And so large a share of its bytes,
_SUBSTANTIAL_BYTES = 256 << 10  # where it has at least these.


class Found(NamedTuple):
    place: Place
    format: Format
    splits: Splits

    @property
    def files(self) -> list[File]:
        return [file for files in self.splits.values() for file in files]

    @property
    def file_count(self) -> int:
        return sum(map(len, self.splits.values()))

    @property
    def companions(self) -> list[File]:
        learnt = self.splits.companions if isinstance(self.splits, AnnotatedSplits) else ()
        return [*self.format.companions(self.place), *learnt]

    def passed_over(self, used: Collection[str] = ()) -> list[File]:
        """The files of a folder, pattern or archive that play no part, besides those `used`."""
        taken = {file.path for file in self.files}
        if self.place.kind == "file" and self.place.stored[0].path in taken:
            return []
        taken.update(used, (file.path for file in self.companions))
        is_unopened = self.format.reads_archives and self.place.kind == "list"
        files = self.place.stored if is_unopened else self.place.files
        others = (file for file in files if file.path not in taken)
        return [file for file in others if not file.name.endswith(SIDECAR_SUFFIX)]


def discover(
    path: Paths, format: str | None = None, options: Mapping[str, Any] | None = None
) -> Found:
    """The format of the data at `path`, told by content, and its files by split.

    `options` are those of `open`, of which some, such as `pattern`, decide the splits.
    """
    options = {**(options or {}), "format": format}
    guessed = tuple(one for one in all_formats() if one.is_guessed)
    formats = guessed if format is None else (format_named(format),)
    place, is_asked_for = locate(path, options.get("encoding")), format is not None
    if not place.is_local:
        formats = tuple(one for one in formats if one.owns_remote(place)) or formats
    claims: list[Found] = []
    pattern = options.get("pattern")
    whole = place
    rest = place.without(tuple(end for one in all_formats() for end in one.exclusive_suffixes))

    @functools.cache
    def matched(is_unopened: bool) -> tuple[Place, dict[str, dict[str, str]]]:
        files = dataclasses.replace(rest, items=()) if is_unopened else rest
        return matching(files, options["pattern"])

    for one in formats:
        if claims and place.kind == "file" and not _may_rival(one, claims[0]):
            continue
        if pattern is None or "pattern" in one.find_options:
            splits = find_splits(one, whole if one.exclusive_suffixes else rest, options)
        else:
            fitting, texts = matched(one.reads_archives and place.kind == "list")
            splits = (
                captured_splits(find_splits(one, fitting, options), texts) if fitting.stored else {}
            )
        if splits:
            claims.append(Found(place, one, splits))
        if splits and one.reads_archives:
            taken = {file.path for file in claims[-1].files}
            left = tuple(file for file in place.stored if file.path not in taken)
            if place.kind in ("file", "list") or not left:
                break
            whole = rest = dataclasses.replace(place, stored=left)
    if claims and (is_asked_for or (pattern is not None and len(claims) == 1)):
        return claims[0]
    if claims:
        return _unless_stray(_likeliest(claims))
    if pattern is not None and not len(match_paths(pattern, place.listing.paths()).rows):
        raise no_match_error(pattern, place.listing.paths(), place.path)
    if is_asked_for and not place.is_tree:
        return Found(place, formats[0], {None: list(place.files)})  # Its reader says what is wrong.
    raise _nothing_found(place, format)


def _may_rival(format: Format, claim: Found) -> bool:
    """A single file goes to the first claim, unless it is an archive and that may be of strays."""
    is_open = claim.format.may_be_stray and (format.gives_way or claim.format.gives_way)
    return is_open and claim.place.stored[0] not in claim.files[:1] and claim.place.is_archive


def _likeliest(claims: list[Found]) -> Found:
    if len(claims) == 1:
        return claims[0]
    serving = {file.path for claim in claims for file in claim.companions}

    def serves(claim: Found) -> bool:
        """A table beside a table of labels, such as an example submission, is no data either."""
        paths = (file.path for files in claim.splits.values() for file in files)
        is_beside = claim.format.may_be_stray and not claim.companions
        return bool(serving) and (any if is_beside else all)(map(serving.__contains__, paths))

    claims = [claim for claim in claims if not serves(claim)] or claims
    several = (
        f"{claims[0].place.path} holds data in several formats, "
        f"{listed(claim.format.name for claim in claims)}"
    )
    for rivals in (claims, [claim for claim in claims if not claim.format.gives_way]):
        for claim in rivals:
            if all(other is claim or _prevails(claim, other) for other in rivals):
                is_outnumbered = any(other.file_count > claim.file_count for other in claims)
                if rivals is not claims or (is_outnumbered and claim.format.may_be_stray):
                    warn(f"{several}; {claim.format.name} is read. Say which with format=.")
                return claim
    raise ValueError(f"{several}; choose one with format= (--format), or name the files")


def _prevails(claim: Found, other: Found) -> bool:
    """Whether the other's files only lie beside the claim's."""
    count, other_count = claim.file_count, other.file_count
    if not (claim.format.may_be_stray and other.format.may_be_stray):
        return other.format.may_be_stray and other_count <= _STRAY_FILES
    if max(count, other_count) <= _STRAY_FILES:
        size, other_size = _size(claim.files), _size(other.files)
        larger, smaller = max(size, other_size), min(size, other_size)
        if larger >= _SUBSTANTIAL_BYTES and smaller < _STRAY_SHARE * larger:
            return size > other_size
    return count > other_count or (count == other_count and _is_one_picture(other))


def _size(files: list[File]) -> int:
    size = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # A broken link fails when it is read.
            size += file.size
    return size


def _is_one_picture(claim: Found) -> bool:
    return claim.file_count == 1 and content_kind(peek(claim.files[0])[1]) is Content.IMAGE


def _are_unlabelled(claim: Found) -> bool:
    """Pictures that lie in one folder, with no file that tells of them."""
    folders = {os.path.dirname(file.path) for file in claim.files}
    return bool(claim.format.exclusive_suffixes) and len(folders) == 1 and not claim.companions


def _unless_stray(claim: Found) -> Found:
    """A few pictures or tables are not the data if a larger file that we cannot read is."""
    if not (claim.format.may_be_stray and claim.place.is_tree) or claim.file_count > _STRAY_FILES:
        return claim
    largest = max(claim.passed_over(), key=lambda file: _size([file]), default=None)
    if largest is None or _size([largest]) <= _size(claim.files):
        return claim
    head = peek(largest)[1]
    kind = content_kind(head)
    beside = (
        f"most of the bytes in {claim.place.path} are in {largest.path}, which is not read. "
        f"{describe(head)} If the {claim.format.name} data beside it is meant, such as "
        f"{claim.files[0].name}, pass format={claim.format.name!r}."
    )
    if kind not in (Content.TEXT, Content.WEB_PAGE) and _is_one_picture(claim):
        raise remedied_by(FormatError(beside), "format")
    is_unknown = kind is None and b"\0" in head and _size(claim.files) < _STRAY_SHARE * largest.size
    if kind in (Content.OTHER_DATA, Content.PICKLE) or (is_unknown and _are_unlabelled(claim)):
        warn(beside)
    return claim


def _nothing_found(place: Place, format: str | None) -> FormatError:
    files = [file for file in place.files if not file.name.endswith(SIDECAR_SUFFIX)]
    if not files:
        unfinished = ", only the sidecar of a set that is unfinished or gone" * bool(place.files)
        return FormatError(f"there are no data files here{unfinished}.", place.path)
    first = "" if files[0].path == place.path else f" The first file is {files[0].path}."
    kind = f"{format} data" if format else f"in a known format ({', '.join(FORMAT_NAMES)})"
    head = peek(files[0])[1]
    is_nested = first and content_kind(head) is Content.ARCHIVE
    remedy = (
        " An archive is read only if it is named by itself. For tars that are shards of one "
        "dataset, pass format='webdataset'."
    ) * bool(is_nested)
    return FormatError(
        f"this is not {kind}.{first} {describe(head)}{remedy}",
        place.path,
        *((0, 0) if not first else ()),
    )
