"""One request to one mirror, which goes on from what a partial file already holds."""

import contextlib
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from http.client import responses
from typing import Literal

import requests
import urllib3

from feedmill._version import VERSION
from feedmill.catalog.named_datasets import Download
from feedmill.formats.diagnosis import Content, content_kind
from feedmill.storage.files import LocalFile, MemoryFile

# A mirror gets little patience while another is left to try.
HASTY_TIMEOUT_SECONDS = 10.0
PATIENT_TIMEOUT_SECONDS = 30.0
CRAWL_WINDOW_SECONDS = 5.0
CRAWL_BYTES_PER_SECOND = 100_000
_WINDOWS_WORTH_WAITING = 4  # A slow transfer that is this near its end is left to finish.
_UNKNOWN_SIZE_BYTES = 64 << 20  # Above every download whose size the catalogue lacks.
_PIECE_BYTES = 1 << 18

Verdict = Literal["retry", "postpone", "abandon"]


class TransferError(Exception):
    """Why a request did not complete the file, and what to do about its mirror."""

    def __init__(self, reason: str, verdict: Verdict, wait: float = 0.0) -> None:
        super().__init__(reason)
        self.verdict = verdict
        self.wait = wait  # Seconds that the server asked for.


def size_of(partial: str) -> int:
    return os.path.getsize(partial) if os.path.exists(partial) else 0


def transfer(
    url: str, download: Download, partial: str, is_patient: bool, show: Callable[[int], None]
) -> None:
    """Complete and verify `partial`, or raise TransferError. `show` gets its size as it grows."""
    offset = size_of(partial)
    with _network_errors(), requests.Session() as session:
        with _request(session, url, offset, is_patient) as reply:
            start = _start_of(reply, download, partial)
            is_whole = _receive(reply, download, partial, start, is_patient, show)
        if download.matches(LocalFile(partial)) or _decode(reply, download, partial):
            return
    size = size_of(partial)
    if not is_whole and size < (download.size or _UNKNOWN_SIZE_BYTES):
        raise TransferError(f"the reply stopped after {size:,} bytes", "retry")
    os.remove(partial)
    reason = f"wrong content: its {size:,} bytes do not have the known digest"
    # After a resumption the fault may lie in the earlier bytes, which this mirror did not send.
    raise TransferError(reason, "retry" if start else "abandon")


def _request(
    session: requests.Session, url: str, offset: int, is_patient: bool
) -> requests.Response:
    headers = {"Accept-Encoding": "identity", "User-Agent": f"feedmill/{VERSION}"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    variables = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")
    authorities = next(filter(None, map(os.environ.get, variables)), None)
    # Connecting is never given long, or a firewall that drops packets would cost many minutes.
    timeout = (
        HASTY_TIMEOUT_SECONDS,
        PATIENT_TIMEOUT_SECONDS if is_patient else HASTY_TIMEOUT_SECONDS,
    )
    try:
        return session.get(
            url, headers=headers, stream=True, timeout=timeout, verify=authorities or True
        )
    except requests.RequestException:
        raise
    except (OSError, ValueError) as error:  # A CA file that is absent, or a malformed redirect.
        raise TransferError(str(error), "abandon") from None


@contextlib.contextmanager
def _network_errors() -> Iterator[None]:
    try:
        yield
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise _judged(error) from None


def _judged(error: Exception) -> TransferError:
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        if not isinstance(inner, OSError | urllib3.exceptions.HTTPError):
            break
        cause = inner
    detail = f"{getattr(cause, 'strerror', None) or cause!s:.200}"
    if isinstance(error, requests.exceptions.SSLError) and "certificate" in str(error).lower():
        remedy = "behind a proxy that signs its own, name its CA file in SSL_CERT_FILE"
        return TransferError(f"the certificate was refused ({detail}); {remedy}", "abandon")
    if isinstance(error, requests.Timeout) or isinstance(cause, TimeoutError):
        return TransferError("timed out", "postpone")
    if isinstance(error, requests.exceptions.ProxyError):
        return TransferError(f"the proxy failed ({detail})", "postpone")
    if "NewConnectionError" in str(error) or "NameResolutionError" in str(error):
        return TransferError(f"cannot connect ({detail})", "postpone")
    if isinstance(error, requests.ConnectionError | urllib3.exceptions.HTTPError):
        return TransferError(f"the connection was dropped ({detail})", "retry")
    return TransferError(f"{error!s:.200}", "abandon")


def _is_encoded(reply: requests.Response) -> bool:
    return "gzip" in reply.headers.get("Content-Encoding", "").lower()


def _number(reply: requests.Response, header: str) -> int | None:
    text = reply.headers.get(header, "")
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def _start_of(reply: requests.Response, download: Download, partial: str) -> int:
    """Where in the file the reply's body begins, if its headers give no reason to refuse it."""
    status, offset = reply.status_code, size_of(partial)
    words = f"HTTP {status} {responses.get(status, '')}".strip()
    start, total = 0, _number(reply, "Content-Length")
    given = re.fullmatch(
        r"bytes (\d{1,18})-\d+/(\d{1,18}|\*)", reply.headers.get("Content-Range", "")
    )
    if status == 206 and given and int(given[1]) <= offset:
        start, total = int(given[1]), None if given[2] == "*" else int(given[2])
    elif status in (206, 416) and offset:
        os.remove(partial)
        raise TransferError(f"{words}, so the download starts afresh", "retry")
    elif status >= 500 or status in (408, 429):
        raise TransferError(words, "retry", _number(reply, "Retry-After") or 0)
    elif status != 200:
        raise TransferError(words, "abandon")
    if None not in (total, download.size) and total != download.size and not _is_encoded(reply):
        kind = "a web page of " if "html" in reply.headers.get("Content-Type", "") else ""
        raise TransferError(
            f"wrong content: {kind}{total:,} bytes, not {download.size:,}", "abandon"
        )
    return start


def _receive(
    reply: requests.Response,
    download: Download,
    partial: str,
    start: int,
    is_patient: bool,
    show: Callable[[int], None],
) -> bool:
    """Store the body as it was sent. Returns whether the reply says that this is all the file."""
    expected = download.size or _UNKNOWN_SIZE_BYTES
    most = expected + (expected // 100 + 1024 if _is_encoded(reply) else 0)
    size, window = start, (time.monotonic(), start)
    with open(partial, "ab") as file:
        # read1 returns whatever has come, so that a trickle is noticed.
        while piece := reply.raw.read1(_PIECE_BYTES, decode_content=False):
            if size == start:
                if not start and content_kind(piece[:512]) is Content.WEB_PAGE:
                    raise TransferError("wrong content: a web page", "abandon")
                file.truncate(start)
            size += len(piece)
            if size > most:
                file.truncate(start)
                raise TransferError(f"wrong content: more than {expected:,} bytes", "abandon")
            file.write(piece)
            file.flush()  # What has come survives a kill.
            show(size)
            if (seconds := time.monotonic() - window[0]) >= CRAWL_WINDOW_SECONDS:
                if not is_patient:
                    _check_speed((size - window[1]) / seconds, expected - size)
                window = time.monotonic(), size
    if reply.status_code == 206:
        return reply.headers["Content-Range"].endswith(f"/{size}")
    # Without either header, a dropped connection looks like the end.
    return size > 0 and ("Content-Length" in reply.headers or reply.raw.chunked)


def _check_speed(rate: float, remaining: int) -> None:
    is_near_end = remaining < rate * CRAWL_WINDOW_SECONDS * _WINDOWS_WORTH_WAITING
    if rate < CRAWL_BYTES_PER_SECOND and not is_near_end:
        raise TransferError(f"too slow ({rate / 1000:,.1f} kB/s)", "postpone")


def _decode(reply: requests.Response, download: Download, partial: str) -> bool:
    """Undo a Content-Encoding that was real. More often it only labels a .gz file as gzip."""
    if not _is_encoded(reply):
        return False
    with open(partial, "r+b") as file, contextlib.suppress(zlib.error):
        most = (download.size or _UNKNOWN_SIZE_BYTES) + 1
        content = zlib.decompressobj(wbits=31).decompress(file.read(), most)
        if download.matches(MemoryFile(partial, content)):
            file.seek(0)
            file.write(content)
            file.truncate()
            return True
    return False
