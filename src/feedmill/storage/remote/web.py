"""HTTP, on the session of fsspec's file system.

Its own reads take any answer for the range that was asked for, and any failure for a missing file,
so the replies are checked here.
"""

import contextlib
import hashlib
import html
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urljoin

from feedmill.storage import retries
from feedmill.storage.lazy import Lazy
from feedmill.storage.remote import replies
from feedmill.storage.remote.store import RemoteListing, ReplacedError, Stat, StatusError, Store
from feedmill.storage.remote.urls import Url, redirect_target

T = TypeVar("T")

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_MOST_REMEMBERED = 10_000
_CREDENTIAL_HEADERS = ("authorization", "cookie")
_PAGE_BYTES = 64 << 20
_MOST_DEPTH = 16  # A link back up makes a server's folders endless.
_LINK = re.compile(r"""<a\s[^>]*?href=["']([^"'?#]+)["']""", re.IGNORECASE)
_SIGNING = re.compile(
    r"x-amz-|x-goog-|(awsaccesskeyid|googleaccessid|expires|signature|policy|key-pair-id|token"
    r"|sig|s[eptrv]|spr|sk\w+)=",
    re.IGNORECASE,
)
_URL_PUNCTUATION = "%/:@!$&'()*+,;=~"


def key_of(spelled: str) -> str:
    """A path without its escapes, but for those of a slash and of the escape itself."""
    return unquote(re.sub("%(?=2[fF5])", "%25", spelled), errors="surrogateescape")


class Web(Store):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        # A signature covers the path as it was spelled.
        self._spellings = {key_of(url.key): url.key}
        self._redirects: Lazy[dict[str, str]] = Lazy()  # Where each key was last sent.

    def _connect(self) -> Any:
        silent = replies.SILENT_SECONDS
        timeout = self._library("aiohttp").ClientTimeout(sock_connect=silent, sock_read=silent)
        options = dict(self.options)
        session = {"timeout": timeout, "trust_env": True} | options.get("client_kwargs", {})
        # The session would send these to any host that a redirect names.
        options["headers"] = {**session.pop("headers", {}), **options.get("headers", {})}
        options = {n: session.pop(n) for n in ("auth", "cookies") if n in session} | options
        options["client_kwargs"] = session
        return self._library("fsspec.implementations.http").HTTPFileSystem(**options)

    def address(self, key: str) -> str:
        """`?id=1` and `?id=2` are different files, while a new signature is the same one."""
        naming = "&".join(p for p in self.url.query.split("&") if p and not _SIGNING.match(p))
        return self.path(key) + f"#{hashlib.sha256(naming.encode()).hexdigest()}" * bool(naming)

    def _spelled(self, key: str) -> str:
        path = quote(self._spellings.get(key, key), _URL_PUNCTUATION, errors="surrogateescape")
        query = f"?{quote(self.url.query, _URL_PUNCTUATION + '?[]')}" * bool(self.url.query)
        return f"{self.url.root}/{path}{query}"

    async def _send(
        self, system: Any, method: str, target: str, headers: dict[str, str], is_first: bool
    ) -> Any:
        """One request. Credentials go only to the server that they were given for."""
        parse = self._library("yarl").URL
        url, own = parse(target, encoded=True), parse(self.url.root)
        keywords = {**system.kwargs, "allow_redirects": False}
        given = keywords.pop("headers")
        if (url.scheme, url.host, url.port) != (own.scheme, own.host, own.port):
            keywords = {k: v for k, v in keywords.items() if k not in ("auth", "cookies")}
            given = {k: v for k, v in given.items() if k.lower() not in _CREDENTIAL_HEADERS}
        elif self.url.user and not url.user:
            user = quote(self.url.user[:-1], "%:")
            url = parse(target.replace("://", f"://{user}@", 1), encoded=True)
        if not is_first:
            keywords.pop("params", None)
        keywords["headers"] = {**given, "Accept-Encoding": "identity", **headers}
        session = await system.set_session()
        # Some servers label a stored `.gz` file as compressed for the journey.
        return await session.request(method, url, auto_decompress=False, **keywords)

    async def _follow(
        self, system: Any, method: str, key: str, headers: dict[str, str], target: str | None
    ) -> tuple[Any, str | None]:
        """The reply after any redirects, and where they led. aiohttp would respell each."""
        for _ in range(_MOST_REDIRECTS):
            asked = target or self._spelled(key)
            reply = await self._send(system, method, asked, headers, is_first=target is None)
            if reply.status in (200, 206, 416):
                return reply, target
            reply.release()
            if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                raise replies.status_error(reply)
            target = redirect_target(asked, reply.headers["Location"])
        raise OSError(f"it was redirected more than {_MOST_REDIRECTS} times")

    @contextlib.asynccontextmanager
    async def _reply(
        self, system: Any, key: str, method: str = "GET", **headers: str
    ) -> AsyncIterator[Any]:
        redirects = self._redirects.get(dict)
        known = redirects.get(key) if method == "GET" else None
        try:
            reply, target = await self._follow(system, method, key, headers, known)
        except Exception as error:
            if known is None:
                raise
            redirects.pop(key, None)
            if not isinstance(error, StatusError) or retries.is_transient(error.status):
                raise
            reply, target = await self._follow(system, method, key, headers, None)  # It expired.
        if target and method == "GET":
            if len(redirects) == _MOST_REMEMBERED:
                redirects.clear()
            redirects[key] = target
        async with reply:
            yield reply

    def _ask(
        self, key: str, handle: Callable[[Any], Awaitable[T]], method: str = "GET", **headers: str
    ) -> T:
        system = self.system

        async def request() -> T:
            async with self._reply(system, key, method, **headers) as reply:
                return await handle(reply)

        return self._run(request)

    def stat(self, key: str) -> Stat | None:
        # Not HEAD, which an address that is signed for GET does not allow.
        async def handle(reply: Any) -> Stat | None:
            is_page = reply.content_type == "text/html"
            if is_page and (reply.url.path.endswith("/") or key.endswith(".json")):
                return None  # A folder's index, or what some sites give for any missing file.
            if reply.status == 416:
                return Stat(0, _tag(reply))
            if match := replies.CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", "")):
                with contextlib.suppress(Exception):
                    await reply.content.read(1)  # Lets the connection be used again.
                return Stat(int(match[3]), _tag(reply))
            size = reply.content_length if reply.status == 200 else None
            return Stat(-1 if size is None else size, _tag(reply), size == 0, _shows_cuts(reply))

        try:
            stat = self.call(key, lambda: self._ask(key, handle, Range="bytes=0-0"))
        except FileNotFoundError:
            return None
        return self._with_size_from_head(key, stat) if stat and not stat.shows_cuts else stat

    def _with_size_from_head(self, key: str, stat: Stat) -> Stat:
        async def handle(reply: Any) -> Stat:
            is_same = _tag(reply) == stat.tag and "Content-Encoding" not in reply.headers
            size = reply.content_length if is_same and reply.status == 200 else None
            return stat._replace(size=size, shows_cuts=True) if size else stat

        try:
            return self.call(key, lambda: self._ask(key, handle, "HEAD"), repeatable=False)
        except (OSError, ReplacedError):
            return stat

    def _fetch(self, key: str, stat: Stat, start: int, stop: int, out: bytearray) -> None:
        async def handle(reply: Any) -> None:
            if _tag(reply) != stat.tag:
                raise ReplacedError
            await replies.read_range(reply, stat.size, start, stop, out)

        self._ask(key, handle, Range=f"bytes={start}-{stop - 1}")

    def download(self, key: str, stat: Stat, write: Callable[[bytes], None]) -> None:
        """One attempt at the whole of a file. `write` runs on this thread."""
        system = self.system
        stack, size = contextlib.AsyncExitStack(), 0
        reply = self._run(lambda: stack.enter_async_context(self._reply(system, key)))
        try:
            is_resized = stat.size >= 0 and reply.content_length not in (None, stat.size)
            if _tag(reply) != stat.tag or is_resized:
                raise ReplacedError
            if reply.status != 200 or (stat.size < 0 and stat.shows_cuts > _shows_cuts(reply)):
                raise ConnectionError("the reply may not hold the whole file")
            while piece := self._run(lambda: _at_most(reply, 1 << 20)):
                write(piece)
                size += len(piece)
        finally:
            self._run(stack.aclose)
        if stat.size not in (-1, size):
            raise ConnectionError(f"{size:,} bytes came instead of {stat.size:,}")

    def listing(self, folder: str, *, deep: bool = False) -> RemoteListing | None:
        async def handle(reply: Any) -> bytes | None:
            return await _at_most(reply, _PAGE_BYTES) if reply.content_type == "text/html" else None

        try:
            page = self.call(folder, lambda: self._ask(folder, handle))
        except ConnectionError:
            raise
        except OSError:
            return None
        if page is None:
            return None
        base, listing = (
            self.path(quote(folder, "%/", errors="surrogateescape")),
            RemoteListing({}, []),
        )
        for link in dict.fromkeys(_LINK.findall(page.decode(errors="replace"))):
            name = key_of(urljoin(base, html.unescape(link))).removeprefix(self.path(folder))
            if name.endswith("/") and name.count("/") == 1:
                listing.folders.append(folder + name)
            elif name and "/" not in name and not re.match(r"\w+:", link.removeprefix(base)):
                listing.files[folder + name] = None
        for inner in listing.folders if deep else ():
            below = self.listing(inner, deep=True) if inner.count("/") <= _MOST_DEPTH else None
            if below is None:
                raise OSError(f"{self.path(inner)} cannot be listed; name the files to read")
            listing.files.update(below.files)
        return listing


def _tag(reply: Any) -> str:
    return str(reply.headers.get("ETag") or reply.headers.get("Last-Modified") or "")


def _shows_cuts(reply: Any) -> bool:
    """Without either header, a dropped connection looks like the end."""
    is_chunked = "chunked" in reply.headers.get("Transfer-Encoding", "").lower()
    return is_chunked or reply.content_length is not None


async def _at_most(reply: Any, size: int) -> bytes:
    await replies.read_body(reply, size, body := bytearray())
    return bytes(body)
