"""The errors and warnings that feedmill raises about data."""

import os
import sys
import warnings
from types import FrameType
from typing import TypeVar

E = TypeVar("E", bound=BaseException)


class FeedmillError(Exception):
    """The base of every error about data or downloads."""


class FormatError(FeedmillError):
    """A file's bytes are not what its format requires.

    `record` counts from 0 within the file at `path`. In a compressed file, `offset` counts
    unpacked bytes. Each is None where it is not known.
    """

    def __init__(
        self,
        message: str,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(message, path, record, offset)
        self.path = path
        self.record = record
        self.offset = offset

    def __str__(self) -> str:
        return located(self.args[0], self.path, self.record, self.offset)


class SchemaError(FeedmillError):
    """Data does not fit the schema that describes it, or the format that should hold it."""


class DownloadError(FeedmillError):
    """A named dataset is not on this machine and could not be fetched."""


class FeedmillWarning(UserWarning):
    """Work goes on, but perhaps not as the caller meant."""


def remedied_by(error: E, *options: str) -> E:
    """Mark an error with the options that settle it, so that the command line can name its flags.

    An option is a keyword of `open` or `write`, such as "header", or a flag's name, such as "rgb".
    """
    vars(error)["_remedies"] = options
    return error


def remedies_of(error: BaseException) -> tuple[str, ...]:
    """The options that `remedied_by` has put on an error."""
    return getattr(error, "_remedies", ())


def mark_row(error: BaseException, place: int) -> None:
    """Note on a user's own error which row of the batch raised it."""
    vars(error)["_place"] = place


def pop_marked_row(error: BaseException) -> int | None:
    place: int | None = vars(error).pop("_place", None)
    return place


def located(
    message: str, path: str | None, record: int | None = None, offset: int | None = None
) -> str:
    """Put the place before a message: `a.tfrecord, record 3, offset 120: message`."""
    place = [] if path is None else [path]
    if record is not None:
        place.append(f"record {record}")
    if offset is not None:
        place.append(f"offset {offset}")
    return f"{', '.join(place)}: {message}" if place else message


def warn(message: str) -> None:
    """Issue a FeedmillWarning that points at the first caller outside the package."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FeedmillWarning, stacklevel=level)


class RowError(SchemaError):
    """One row of a batch is at fault. Whoever knows where the row came from calls `at`."""

    def __init__(self, message: str, row: int = 0, is_damage: bool = False) -> None:
        super().__init__(message)
        self.row = row
        self.is_damage = is_damage

    def at(self, path: str | None, record: int | None, offset: int | None = None) -> FeedmillError:
        if self.is_damage:
            return FormatError(str(self), path, record, offset)
        if path is None:
            return SchemaError(f"row {record}: {self}")
        return SchemaError(located(str(self), path, record, offset))
