"""Amazon S3 and its likes, through s3fs, and Google Cloud Storage, through gcsfs."""

import contextlib
from abc import abstractmethod
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from feedmill.storage import retries
from feedmill.storage.remote import replies
from feedmill.storage.remote.store import RemoteListing, ReplacedError, Stat, Store

_PART_BYTES = 16 << 20  # S3 takes 10,000 parts, so an object can have 167 GB.


class Bucket(Store):
    @abstractmethod
    def _stat_of(self, info: Mapping[str, Any]) -> Stat: ...

    def _name(self, key: str) -> str:
        return f"{self.url.host}/{key}"

    def stat(self, key: str) -> Stat | None:
        try:
            info = self.call(key, lambda: self.system.info(self._name(key)))
        except FileNotFoundError:
            return None
        return self._stat_of(info) if info["type"] == "file" else None

    def listing(self, folder: str, *, deep: bool = False) -> RemoteListing:
        listing = RemoteListing({}, [])
        with contextlib.suppress(FileNotFoundError):
            for info in self.call(folder, lambda: self._entries(self._name(folder), deep)):
                key = info["name"].partition("/")[2]
                if not key.startswith(folder) or key == folder:
                    continue
                # Consoles make a folder out of an empty object whose name ends in a slash.
                if info["type"] == "file" and not key.endswith("/"):
                    listing.files[key] = self._stat_of(info)
                else:
                    listing.folders.append(key.rstrip("/") + "/")
        return listing

    def put(self, key: str, content: bytes) -> None:
        self.call(key, lambda: self.system.pipe_file(self._name(key), content))

    def copy(self, source: str, key: str) -> None:
        """Within the store. The copy appears whole or not at all."""
        self.call(key, lambda: self.system.cp_file(self._name(source), self._name(key)))

    def remove(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.call(key, lambda: self.system.rm_file(self._name(key)))

    def begin_upload(self, key: str) -> Any:
        return self.system.open(self._name(key), "wb", block_size=_PART_BYTES)


class Upload:
    """An object that is sent in parts as it is written. Errors name the key `shown`."""

    def __init__(self, bucket: Bucket, key: str, shown: str) -> None:
        self._bucket = bucket
        self._shown = shown
        self._file = bucket.call(shown, lambda: bucket.begin_upload(key))

    def write(self, data: memoryview) -> int:
        part = data[:_PART_BYTES]
        self._bucket.call(self._shown, lambda: self._file.write(part), repeatable=False)
        return len(part)

    def finish(self) -> None:
        self._bucket.call(self._shown, self._file.close, repeatable=False)

    def close(self) -> None:
        """Give up, unless it is finished. The library's own `close` would publish the part."""
        if not self._file.closed:
            with contextlib.suppress(Exception):
                self._file.discard()
            self._file.closed = True


class S3(Bucket):
    def _connect(self, attempts: int = 1) -> Any:
        options = {"fixed_upload_size": True, **self.options, "use_listings_cache": False}
        usual = {
            "retries": {"mode": "standard", "total_max_attempts": attempts},
            "max_pool_connections": 32,
        }
        options["config_kwargs"] = usual | options.get("config_kwargs", {})
        system = self._library("s3fs").S3FileSystem(**options)
        system.retries = attempts
        return system

    def begin_upload(self, key: str) -> Any:
        """Only the library can send a part again. Cloudflare's R2 needs parts of one size."""
        system = self._connect(retries.ATTEMPTS // 2)  # s3fs repeats what botocore has repeated.
        return system.open(self._name(key), "wb", block_size=_PART_BYTES)

    def _stat_of(self, info: Mapping[str, Any]) -> Stat:
        return Stat(int(info["size"]), _etag(info))

    def _fetch(self, key: str, stat: Stat, start: int, stop: int, out: bytearray) -> None:
        system = self.system

        # `cat_file` can neither ask for a version nor tell which one it got.
        async def get() -> None:
            reply = await system._call_s3(
                "get_object",
                Bucket=self.url.host,
                Key=key,
                Range=f"bytes={start}-{stop - 1}",
                **({"IfMatch": f'"{stat.tag}"'} if stat.tag else {}),
                **system.req_kw,
            )
            try:
                if stat.tag and _etag(reply) != stat.tag:
                    raise ReplacedError
                # In older releases of aiobotocore, the body is aiohttp's reply itself.
                raw = getattr(reply["Body"], "raw_stream", reply["Body"])
                await replies.read_range(raw, stat.size, start, stop, out)
            finally:
                reply["Body"].close()

        self._run(get)


def _etag(info: Mapping[str, Any]) -> str:
    return str(info.get("ETag") or "").strip('"')


class GoogleStorage(Bucket):
    def _connect(self) -> Any:
        options = {**self.options, "use_listings_cache": False}
        usual = {"raise_for_status": _check_google_reply}
        options["session_kwargs"] = usual | (options.get("session_kwargs") or {})
        return self._library("gcsfs.core").GCSFileSystem(**options)

    def _stat_of(self, info: Mapping[str, Any]) -> Stat:
        # In a file that is named as gzip, the header is only a label.
        is_encoded = info.get("contentEncoding") == "gzip" and not info["name"].endswith("gz")
        return Stat(int(info["size"]), str(info["generation"]), is_gzip_encoded=is_encoded)

    def _fetch(self, key: str, stat: Stat, start: int, stop: int, out: bytearray) -> None:
        system = self.system
        silent = replies.SILENT_SECONDS
        timeout = self._library("aiohttp").ClientTimeout(sock_connect=silent, sock_read=silent)

        # On gcsfs's session, since its own reads unpack a gzip encoding and lose a partial reply.
        async def get() -> None:
            # Unless gzip is accepted, Google unpacks such an object and ignores the range.
            headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "gzip"}
            async with (await system._set_session()).get(
                f"{system.url(self._name(key))}&generation={stat.tag}",
                params=system._get_params({}),
                headers=system._get_headers(headers),
                timeout=system.requests_timeout or timeout,
                auto_decompress=False,
            ) as reply:
                if reply.status not in (200, 206, 416):
                    raise replies.status_error(reply)
                if reply.headers.get("X-Goog-Generation", stat.tag) != stat.tag:
                    raise ReplacedError
                await replies.read_range(reply, stat.size, start, stop, out)

        self._run(get)


async def _check_google_reply(reply: Any) -> None:
    """gcsfs would report 403 as a bare OSError, and repeat a request before Retry-After."""
    if reply.status == HTTPStatus.FORBIDDEN:
        # By the first word, gcsfs knows to try a listing, which takes another permission.
        raise PermissionError(f"Forbidden: {' '.join((await reply.text('latin-1')).split())}")
    if reply.method == "GET" and retries.is_transient(reply.status):
        reply.release()
        raise replies.status_error(reply)
