"""Reading aiohttp's replies, for web servers and for Google Cloud Storage."""

import re
from typing import Any

from feedmill.storage import retries
from feedmill.storage.remote.store import ReplacedError, StatusError

SILENT_SECONDS = 60
CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")


def status_error(reply: Any) -> StatusError:
    seconds = retries.seconds_asked(reply.headers.get("Retry-After"), reply.headers.get("Date"))
    return StatusError(reply.status, seconds)


async def read_body(reply: Any, most: int, out: bytearray) -> None:
    """Add up to `most` bytes to `out`, which keeps what has come if the connection drops."""
    stop = len(out) + most
    try:
        while len(out) < stop and (piece := await reply.content.read(stop - len(out))):
            out += piece
    except Exception:
        # Once aiohttp knows of the drop, its public calls withhold the bytes that came before.
        if drain := getattr(reply.content, "_read_nowait", None):
            out += drain(-1)[: stop - len(out)]
        raise


async def read_range(reply: Any, size: int, start: int, stop: int, out: bytearray) -> None:
    """Add what a reply has of a range of a file of `size` bytes. A server may send less."""
    match = CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    if reply.status == 416 or (match and int(match[3]) != size):
        raise ReplacedError
    if match:
        first, sent_stop = int(match[1]), int(match[2]) + 1
    else:
        first, sent_stop = 0 if (reply.status, reply.content_length) == (200, size) else -1, size
    if first != start:
        raise ConnectionError("the server sent another range than was asked for")
    await read_body(reply, min(stop, sent_stop) - start, out)
