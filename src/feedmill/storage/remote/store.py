"""`Store`, a bucket or a web server. Every request goes through `Store.call`."""

import errno
import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sized
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from feedmill.errors import FeedmillError
from feedmill.storage import retries
from feedmill.storage.lazy import Lazy
from feedmill.storage.remote.urls import Url, options_for

T = TypeVar("T")

# By name, since they belong to libraries that may not be installed.
_TRANSIENT_ERRORS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "TimeoutError",
    "TransportError",
}
_SECRET_OPTION = re.compile(r"key|secret|token|passw|auth|header|cookie|user", re.IGNORECASE)
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]+")


class Stat(NamedTuple):
    size: int  # -1 if the server does not tell.
    tag: str  # Changes when the object does. Empty if the server gives nothing of the kind.
    has_ranges: bool = True
    shows_cuts: bool = True  # Whether a reply that is cut short can be told from a whole one.
    is_gzip_encoded: bool = False  # The content is what the stored bytes unpack to.


class RemoteListing(NamedTuple):
    files: dict[str, Stat | None]  # By key. A web page gives names only.
    folders: list[str]


class StatusError(Exception):
    """An HTTP status other than the one that was wanted."""

    def __init__(self, status: int, seconds_asked: float = 0.0) -> None:
        super().__init__(f"HTTP status {status}")
        self.status = status
        self.seconds_asked = seconds_asked  # By Retry-After.


class ReplacedError(Exception):
    """The object is no longer the version that was asked for."""


class Store(ABC):
    """It pickles with its options, so that another process can read too. Keys have no root."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self.options = options_for(url, self._schemes())
        self.scattered_reads = 0
        self._system: Lazy[Any] = Lazy(per_process=True)

    def _schemes(self) -> set[str]:
        fsspec = self._library("fsspec")
        return {*fsspec.available_protocols(), *fsspec.registry}

    @abstractmethod
    def _connect(self) -> Any:
        """The fsspec file system."""

    @abstractmethod
    def stat(self, key: str) -> Stat | None:
        """The object's size and version, or None if there is no such object."""

    @abstractmethod
    def listing(self, folder: str, *, deep: bool = False) -> RemoteListing | None:
        """What is in a folder, whose key is empty or ends in a slash. None if it cannot be told."""

    @abstractmethod
    def _fetch(self, key: str, stat: Stat, start: int, stop: int, out: bytearray) -> None:
        """One request, which adds to `out` as much of the range as comes, even if it fails."""

    @property
    def system(self) -> Any:
        return self._system.get(self._connect)

    def path(self, key: str) -> str:
        return f"{self.url.root}/{key}"

    def address(self, key: str) -> str:
        return self.path(key)

    def fetch(self, key: str, stat: Stat, start: int, stop: int) -> bytes:
        """A range of just this version of an object. Raises ReplacedError."""

        data = bytearray()

        def fetch_rest() -> None:
            while (offset := start + len(data)) < stop:
                self._fetch(key, stat, offset, stop, data)
                if start + len(data) == offset:
                    raise ConnectionError("the reply was empty")

        try:
            self.call(key, fetch_rest, received=data)
        except FileNotFoundError:
            raise ReplacedError from None
        return bytes(data)

    def call(
        self, key: str, request: Callable[[], T], *, repeatable: bool = True, received: Sized = b""
    ) -> T:
        """Make a request, again if its failure may pass, and word any error without secrets.

        While `received` grows, failures do not count.
        """
        policy = retries.Retries()
        while True:
            try:
                return request()
            except (FeedmillError, ReplacedError, ImportError, MemoryError, Warning):
                raise
            except Exception as error:
                failure = self._translated(error, key, policy.failures + 1)
                asked = max(map(_seconds_asked, _causes(error)))
            # Outside the handler, so that the library's error, which may quote a signed address,
            # is not even its context.
            is_transient = repeatable and isinstance(failure, ConnectionError)
            if not (is_transient and policy.wait(asked, len(received))):
                raise failure

    def _entries(self, name: str, deep: bool) -> list[dict[str, Any]]:
        """What fsspec tells of each thing in the folder that it knows by this name."""
        if deep:
            return list(self.system.find(name, detail=True).values())
        return list(self.system.ls(name, detail=True))

    def _run(self, request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        result: T = self._library("fsspec.asyn").sync(self.system.loop, request)
        return result

    def _library(self, name: str) -> Any:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise ImportError(
                f"{self.url.scheme}:// addresses need the package {error.name}. "
                'In a clone of feedmill, run: pip install ".[remote]"'
            ) from None

    def _translated(self, error: Exception, key: str, attempts: int) -> Exception:
        causes = list(_causes(error))
        status = next(filter(None, map(_status_of, causes)), None)
        kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
        reason, path = self._reason(error, status), self.path(key)
        if status == HTTPStatus.PRECONDITION_FAILED:
            return ReplacedError()
        if status in (404, 410) or isinstance(error, FileNotFoundError):
            return FileNotFoundError(errno.ENOENT, f"No such object or bucket ({reason})", path)
        if status in (401, 403) or kinds & {"PermissionError", "NoCredentialsError"}:
            remedy = "check the credentials and storage_options (--storage-option)"
            return PermissionError(errno.EACCES, f"Access was refused ({reason}); {remedy}", path)
        may_pass = retries.is_transient(status) if status else kinds & _TRANSIENT_ERRORS
        if may_pass and "SSLCertVerificationError" not in kinds:
            tries = f" {attempts} times" * (attempts > 1)
            message = f"The request failed{tries} ({reason}); check the address, or try later"
            return ConnectionError(errno.EIO, message, path)
        if isinstance(error, TypeError):
            return TypeError(f"{path}: storage_options were not understood ({reason})")
        return OSError(errno.EIO, f"The request failed ({reason})", path)

    def _reason(self, error: Exception, status: int | None) -> str:
        if status and self.url.scheme.startswith("http"):
            return f"HTTP status {status}"
        text = getattr(error, "strerror", None) or str(error)
        secrets = [self.url.query, *self.url.user[:-1].split(":"), *_secrets_in(self.options)]
        text = _URL_SECRETS.sub("", str(text))
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text[:300] or type(error).__name__


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status_of(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    elif type(error).__module__.startswith("gcsfs"):
        status = getattr(error, "code", None)
    else:
        status = getattr(error, "status", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) and status >= HTTPStatus.MULTIPLE_CHOICES else None


def _seconds_asked(error: BaseException) -> float:
    if isinstance(error, StatusError):
        return error.seconds_asked
    response = getattr(error, "response", None)
    headers = getattr(response, "headers", {})
    if isinstance(response, dict):
        headers = response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return retries.seconds_asked(headers.get("retry-after"), headers.get("date"))


def _secrets_in(options: Mapping[str, Any], is_secret: bool = False) -> Iterator[str]:
    for name, value in options.items():
        hides = is_secret or bool(_SECRET_OPTION.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets_in(value, hides)
        elif hides and isinstance(value, str):
            yield from (value, repr(value)[1:-1])
