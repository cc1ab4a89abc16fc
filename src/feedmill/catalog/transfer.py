"""One request to one mirror, which goes on from what a partial file already holds."""

import contextlib
import os
import re
import ssl
import time
import zlib
from collections.abc import Callable, Iterator
from http.client import responses
from typing import Literal

import requests
import urllib3

from feedmill._version import VERSION
from feedmill.catalog.partial import PartialDownload, is_unpacked
from feedmill.catalog.session import Session
from feedmill.formats.diagnosis import Content, content_kind
from feedmill.storage import retries
from feedmill.storage.files import MemoryFile
from feedmill.storage.remote.urls import local_path

# A mirror gets little patience while another is left to try.
HASTY_TIMEOUT_SECONDS = 10.0
PATIENT_TIMEOUT_SECONDS = 30.0
CRAWL_WINDOW_SECONDS = 5.0
CRAWL_BYTES_PER_SECOND = 100_000
_WINDOWS_WORTH_WAITING = 4  # A slow transfer that is this near its end is left to finish.
_PIECE_BYTES = 1 << 18

Verdict = Literal["retry", "postpone", "abandon"]


class TransferError(Exception):
    """Why a request did not complete the file, and what to do about its mirror."""

    def __init__(self, reason: str, verdict: Verdict, seconds_asked: float = 0.0) -> None:
        super().__init__(reason)
        self.verdict = verdict
        self.seconds_asked = seconds_asked  # By Retry-After.


class Transfer:
    """The requests for one file at one mirror. `show` gets the file's size as it grows."""

    def __init__(self, url: str, partial: PartialDownload, show: Callable[[int], None]) -> None:
        self._url = url
        self._partial = partial
        self._show = show
        self._redirect: str | None = None  # Where the last useful request was sent.

    def attempt(self, is_patient: bool) -> None:
        """Complete and verify the file, or raise TransferError."""
        partial = self._partial
        if self._url.lower().startswith("file:"):
            start, is_whole = 0, self._copy()
        else:
            with _network_errors(), Session() as session, self._reply(session, is_patient) as reply:
                start, is_whole = self._receive(reply, is_patient)
                if _is_encoded(reply):
                    _undo_second_gzip(partial)
        if partial.is_verified():
            return
        size = partial.size
        if not is_whole and size < partial.most_bytes(
            is_unpacked(partial.download, partial.head())
        ):
            raise TransferError(f"the reply stopped after {size:,} bytes", "retry")
        partial.discard()
        reason = f"wrong content: its {size:,} bytes do not have the known digest"
        # After a resumption the fault may lie in the earlier bytes, which this mirror did not send.
        raise TransferError(reason, "retry" if start else "abandon")

    def _copy(self) -> bool:
        try:
            source = open(local_path(self._url), "rb")  # noqa: SIM115
        except (OSError, ValueError) as error:
            raise TransferError(getattr(error, "strerror", None) or str(error), "abandon") from None
        most = max(map(self._partial.most_bytes, (False, True)))
        with source, open(self._partial.path, "wb") as file:
            while file.tell() <= most and file.write(source.read(_PIECE_BYTES)):
                self._show(file.tell())
        return True

    def _reply(self, session: Session, is_patient: bool) -> requests.Response:
        redirect, self._redirect = self._redirect, None
        reply = _request(
            session, redirect or self._url, self._partial.size, is_patient, bool(redirect)
        )
        if redirect and not reply.ok and not retries.is_transient(reply.status_code):
            reply.close()  # It has expired.
            reply = _request(session, self._url, self._partial.size, is_patient)
        if reply.ok and (reply.history or reply.url == redirect):
            self._redirect = reply.url
        return reply

    def _receive(self, reply: requests.Response, is_patient: bool) -> tuple[int, bool]:
        """Store the body as it was sent. Returns where it began, and whether the file ends."""
        partial = self._partial
        start, total = _range_of(reply, partial)
        # read1 returns whatever has come, so that a trickle is noticed.
        piece = reply.raw.read1(_PIECE_BYTES, decode_content=False)
        if not start and content_kind(piece[:512]) is Content.WEB_PAGE:
            raise TransferError("wrong content: a web page", "abandon")
        unpacked = is_unpacked(partial.download, partial.head() if start else piece)
        most = expected = partial.most_bytes(unpacked)
        if _is_encoded(reply):
            most = max(expected, partial.most_bytes(True)) * 101 // 100 + 1024
        elif total is not None and not partial.may_have(total, unpacked):
            if start and partial.may_have(total, not unpacked):
                partial.discard()
                raise TransferError("only one of two mirrors has unpacked the file", "retry")
            known = partial.most_bytes(False)
            raise TransferError(f"wrong content: {total:,} bytes, not {known:,}", "abandon")
        size, window = start, (time.monotonic(), start)
        with open(partial.path, "ab") as file:
            if piece:
                file.truncate(start)
            while piece:
                size += len(piece)
                if size > most:
                    file.truncate(start)
                    raise TransferError(f"wrong content: more than {expected:,} bytes", "abandon")
                file.write(piece)
                file.flush()  # What has come survives a kill.
                self._show(size)
                if (seconds := time.monotonic() - window[0]) >= CRAWL_WINDOW_SECONDS:
                    if not is_patient:
                        _check_speed((size - window[1]) / seconds, expected - size)
                    window = time.monotonic(), size
                piece = reply.raw.read1(_PIECE_BYTES, decode_content=False)
        if reply.status_code == 206:
            return start, size == total
        # Without either header, a dropped connection looks like the end.
        return start, size > 0 and (total is not None or reply.raw.chunked)


def _request(
    session: Session, url: str, offset: int, is_patient: bool, is_redirect: bool = False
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
        request = session.prepare_request(requests.Request("GET", url, headers))
        if is_redirect:
            request.url = url
        settings = session.merge_environment_settings(url, {}, True, authorities or True, None)
        return session.send(request, timeout=timeout, **settings)
    except requests.RequestException:
        raise
    except (OSError, ValueError) as error:  # A CA file that is absent, or a malformed redirect.
        raise TransferError(str(error), "abandon") from None


@contextlib.contextmanager
def _network_errors() -> Iterator[None]:
    try:
        yield
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise _classified(error) from None


def _classified(error: Exception) -> TransferError:
    chain: list[BaseException] = [error]
    while inner := chain[-1].__cause__ or chain[-1].__context__:
        if not isinstance(inner, OSError | urllib3.exceptions.HTTPError):
            break
        chain.append(inner)
    cause = chain[-1]
    detail = f"{getattr(cause, 'strerror', None) or cause!s:.200}"
    if isinstance(cause, ssl.SSLCertVerificationError):
        remedy = "behind a proxy that signs its own, name its CA file in SSL_CERT_FILE"
        return TransferError(f"the certificate was refused ({detail}); {remedy}", "abandon")
    if isinstance(error, requests.Timeout) or isinstance(cause, TimeoutError):
        return TransferError("timed out", "postpone")
    if isinstance(error, requests.exceptions.ProxyError):
        return TransferError(f"the proxy failed ({detail})", "postpone")
    if any(isinstance(one, urllib3.exceptions.NewConnectionError) for one in chain):
        return TransferError(f"cannot connect ({detail})", "postpone")
    if isinstance(error, requests.ConnectionError | urllib3.exceptions.HTTPError):
        return TransferError(f"the connection was dropped ({detail})", "retry")
    return TransferError(f"{error!s:.200}", "abandon")


def _is_encoded(reply: requests.Response) -> bool:
    return "gzip" in reply.headers.get("Content-Encoding", "").lower()


def _number(reply: requests.Response, header: str) -> int | None:
    text = reply.headers.get(header, "")
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def _range_of(reply: requests.Response, partial: PartialDownload) -> tuple[int, int | None]:
    """Where in the file the reply's body begins, and the file's size if the reply tells it."""
    status, offset = reply.status_code, partial.size
    words = f"HTTP {status} {responses.get(status, '')}".strip()
    start, total = 0, _number(reply, "Content-Length")
    given = re.fullmatch(
        r"bytes (\d{1,18})-\d+/(\d{1,18}|\*)", reply.headers.get("Content-Range", "")
    )
    if status == 206 and given and int(given[1]) <= offset:
        start, total = int(given[1]), None if given[2] == "*" else int(given[2])
    elif status in (206, 416) and offset:
        partial.discard()
        raise TransferError(f"{words}, so the download starts afresh", "retry")
    elif retries.is_transient(status):
        asked = retries.seconds_asked(reply.headers.get("Retry-After"), reply.headers.get("Date"))
        raise TransferError(words, "retry", asked)
    elif status != 200:
        raise TransferError(words, "abandon")
    return start, total


def _check_speed(rate: float, remaining: int) -> None:
    is_near_end = remaining < rate * CRAWL_WINDOW_SECONDS * _WINDOWS_WORTH_WAITING
    if rate < CRAWL_BYTES_PER_SECOND and not is_near_end:
        raise TransferError(f"too slow ({rate / 1000:,.1f} kB/s)", "postpone")


def _undo_second_gzip(partial: PartialDownload) -> None:
    """Undo a Content-Encoding that was real. More often it only labels a .gz file as gzip."""
    with open(partial.path, "r+b") as file, contextlib.suppress(zlib.error):
        content = zlib.decompressobj(wbits=31).decompress(
            file.read(), partial.most_bytes(False) + 1
        )
        if partial.download.matches(MemoryFile(partial.path, content)):
            file.seek(0)
            file.write(content)
            file.truncate()
