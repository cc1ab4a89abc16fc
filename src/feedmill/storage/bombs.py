"""Refusing small files that unpack to more than any real data does."""

from feedmill import limits
from feedmill.errors import remedied_by
from feedmill.storage.files import File, UnskippableError


class LimitError(UnskippableError):
    """A file asks for more than feedmill.limits allows. Its data may well be sound."""


def check_unpacked(size: int, stored_size: float, path: str) -> None:
    """Refuse to unpack `size` bytes out of `stored_size`."""
    _check_ratio(size, stored_size, "UNPACKED_RATIO", path)


def check_written(size: int, stored_size: int, path: str) -> None:
    """Refuse to publish what could not be opened again."""
    if size > max(limits.TRUSTED_BYTES, limits.UNPACKED_RATIO * stored_size):
        message = (
            f"{size:,} bytes compress to only {stored_size:,}, so a reader would refuse the file "
            "as a compression bomb (feedmill.limits.UNPACKED_RATIO). Write it without compression, "
            "or in more shards."
        )
        raise remedied_by(LimitError(message, path), "compression", "shards")


def check_held(size: int, file: File) -> None:
    """Refuse to hold `size` bytes of a file's unpacked content in memory at once."""
    if size > limits.HELD_BYTES:
        raise LimitError(
            f"{size:,} bytes of it would have to be held in memory, over the limit of "
            f"{limits.HELD_BYTES:,} (feedmill.limits.HELD_BYTES). Unpack it, or divide it into "
            "smaller files.",
            file.path,
        )
    if size > limits.TRUSTED_BYTES:  # Asking for a remote file's size may cost a request.
        _check_ratio(size, file.stored_size, "HELD_RATIO", file.path)


def _check_ratio(size: int, stored_size: float, limit: str, path: str) -> None:
    ratio = getattr(limits, limit)
    if size > max(limits.TRUSTED_BYTES, ratio * stored_size):
        raise LimitError(
            f"{stored_size:,.0f} stored bytes would unpack to {size:,}, over the limit of "
            f"{ratio:,} times as many (feedmill.limits.{limit}). It is damaged or a compression "
            "bomb. If you trust it, unpack it and open that, or raise the limit.",
            path,
        )
