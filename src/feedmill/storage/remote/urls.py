"""Remote addresses, the secrets in them, and the `storage_options` that go with them."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import quote, urljoin

StorageOptions: TypeAlias = Mapping[str, Any] | None

WEB_SCHEMES = ("http", "https")
BUCKET_SCHEMES = ("s3", "gs")
_ALIASES = {"gcs": "gs", "s3a": "s3"}
# pathlib leaves one slash of the two.
_START = re.compile(r"([a-z][a-z0-9+]+)://|(s3|gs|https?):[/\\]", re.IGNORECASE)
# fsspec's `simplecache::s3://a/b` and `zip://*.csv::https://a/b.zip`.
_CHAIN = re.compile(
    r"(?:(?!(?:s3a?|gc?s|https?|file)://)[a-z][\w+]+://.*?|\w*cached?|[a-z][\w+]*(?=::.*:/))::",
    re.IGNORECASE,
)
_FILE = re.compile(r"file:(?://([^/]*))?(/.*)", re.IGNORECASE | re.DOTALL)
_URL_CHARACTERS = "%/:?@!$&'()*+,;=~[]"
# A secret key may hold a slash, while `host:8333/train@8` holds no secret.
_USER = re.compile(r"[^/?]*@|[^/@\[]*:(?![0-9]*(?:[/?]|$))[^@]*@")
# In a bucket, a question mark is also a wildcard.
_BUCKET_QUERY = re.compile(r"\?(?=[\w.-]+=[^/]*(?:&|$))")


@dataclass(frozen=True)
class Url:
    """`str` and `repr` leave out the user and the query, which may be credentials."""

    scheme: str
    host: str
    key: str
    user: str = field(default="", repr=False)  # With its "@".
    query: str = field(default="", repr=False)

    @property
    def root(self) -> str:
        return f"{self.scheme}://{self.host}"

    def __str__(self) -> str:
        return f"{self.root}/{self.key}"

    def with_single_slashes(self) -> "Url":
        """`a//b` is `a/b`, as it is on a disk."""
        return dataclasses.replace(self, key=re.sub("/+", "/", self.key).lstrip("/"))


def local_path(text: str) -> str:
    """The path of a file:// address. Other text stays as it is; a chained address is refused."""
    if (chain := _CHAIN.match(text)) and not os.path.lexists(text):
        raise ValueError(
            f"{redacted(text)}: chained addresses are not supported. Pass the address after "
            f"{redacted(chain[0])!r} by itself; feedmill caches, and opens archives, on its own"
        )
    match = _FILE.fullmatch(text)
    if match is None or os.path.lexists(text[: len("file:")]):
        return text
    from urllib.request import url2pathname

    host = "" if (match[1] or "").lower() == "localhost" else match[1]
    if host and os.name != "nt":
        raise ValueError(f"{text} names the host {host!r}; write file:///FOLDER, or a plain path")
    # Since Python 3.14 it would drop what follows a pattern's ? or a name's #.
    path = match[2].replace("?", "%3F").replace("#", "%23")
    return url2pathname(f"//{host}{path}" if host else "/" + path.lstrip("/"))


def redirect_target(asked: str, location: str) -> str:
    """Where a redirect leads. Its escapes stay as they are spelled, since signatures cover them."""
    target = quote(location.partition("#")[0], _URL_CHARACTERS, errors="surrogateescape")
    return target if _START.match(target) else urljoin(asked, target)


def is_url(path: str) -> bool:
    match = _START.match(path)
    return match is not None and (bool(match[1]) or not os.path.lexists(match[0]))


def _split(text: str) -> Url:
    start = _START.match(text)
    assert start
    scheme, rest = (start[1] or start[2]).lower(), text[start.end() :].replace(os.sep, "/")
    scheme = _ALIASES.get(scheme, scheme)
    user = match[0] if (match := _USER.match(rest)) else ""
    rest = rest[len(user) :]
    if scheme not in WEB_SCHEMES:
        rest, query = [*_BUCKET_QUERY.split(rest, 1), ""][:2]
    else:
        rest, _, query = rest.partition("#")[0].partition("?")
    host, _, key = rest.partition("/")
    return Url(scheme, host, key, user, query)


def redacted(path: str) -> str:
    """Any path as it may be printed."""
    if chain := _CHAIN.match(path):
        first = chain[0].removesuffix("::")
        return f"{_without_secrets(first)}::{redacted(path[chain.end() :])}"
    return _without_secrets(path)


def _without_secrets(path: str) -> str:
    if not is_url(path):
        return path
    url = _split(path)
    return str(url) if url.user or url.query or "#" in path else path


def parse(text: str) -> Url:
    url = _split(text)
    if not text.partition(":")[2].startswith("//"):
        raise ValueError(f"{url}: the address has lost a slash, as in a Path; pass it as a str")
    if not url.host and url.scheme in (*BUCKET_SCHEMES, *WEB_SCHEMES):
        raise ValueError(f"{url}: the address names no bucket or host")
    if url.scheme not in WEB_SCHEMES and (url.query or (url.user and url.scheme in BUCKET_SCHEMES)):
        raise ValueError(
            f"{url}: a bucket's address takes no credentials and no query; pass them in "
            "storage_options= (--storage-option), or in the environment"
        )
    return url


def parse_output(text: str) -> Url:
    url = parse(text)
    if url.scheme not in BUCKET_SCHEMES:
        raise ValueError(
            f"{url}: {url.scheme}:// is read-only here; write to a disk, to s3:// or to gs://"
        )
    return url.with_single_slashes()


# By the root that they are for; "" is any.
_options: ContextVar[Mapping[str, Mapping[str, Any]] | None] = ContextVar("options", default=None)


@contextlib.contextmanager
def using_options(options: StorageOptions, only_for: str | None = None) -> Iterator[None]:
    """Stores that are first named in this block get these options, and keep them afterwards.

    `only_for` is a path. It keeps a destination's credentials from the places that the caller's
    own code opens meanwhile.
    """
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
    if options is None or (only_for is not None and not is_url(only_for)):
        yield
        return
    root = "" if only_for is None else _split(only_for).root
    token = _options.set({**(_options.get() or {}), root: options})
    try:
        yield
    finally:
        _options.reset(token)


def options_for(url: Url, schemes: Collection[str]) -> dict[str, Any]:
    """Options under a scheme's name, as in `{"s3": {...}}`, are for that scheme alone."""
    by_root = _options.get() or {}
    given = {_ALIASES.get(k, k): v for k, v in by_root.get(url.root, by_root.get("", {})).items()}
    own = {k: v for k, v in given.items() if k in schemes and isinstance(v, Mapping)}
    return {k: v for k, v in given.items() if k not in own} | dict(own.get(url.scheme, {}))
