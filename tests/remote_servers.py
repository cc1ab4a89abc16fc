"""Servers on 127.0.0.1 that count requests and misbehave: one for files, one in front of S3."""

import contextlib
import functools
import gzip
import http.client
import json
import re
import socket
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote, unquote


class Seen(NamedTuple):
    method: str
    path: str
    size: int
    headers: dict


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self)
        if fault == "drop":
            self.close_connection = True
            return
        if isinstance(fault, int | tuple):
            status, headers, content = *(fault if isinstance(fault, tuple) else (fault, {})), b""
        else:
            status, headers, content = self.server.answer(self, body, fault)
        self.server.seen.append(Seen(self.command, self.path, len(content), dict(self.headers)))
        self.send_response(status)
        headers = {"Content-Length": len(content)} | headers
        if not self.server.has_lengths(self):
            del headers["Content-Length"]
            self.close_connection = True
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if fault in ("cut", "empty"):
            kept = (len(content) + 1) // 2 if fault == "cut" else 0
            content, self.close_connection = content[:kept], True
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class Server(ThreadingHTTPServer):
    """`fault(request)` says how to misbehave, or gives None.

    It is a status, with or without headers; "drop" before the reply; "empty" after its headers;
    "cut" in the middle of its body; or, for files, "shift" for another range.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments):
        pass  # Clients hang up on replies that they do not want.

    def reset(self):
        self.seen = []
        self.fault = lambda request: None
        self.has_lengths = lambda request: True

    def fail_in_turn(self, faults, where=lambda request: True):
        """Returns the faults that are still to come."""
        faults = list(faults)

        def fault(request):
            with contextlib.suppress(IndexError):
                return faults.pop(0) if where(request) else None

        self.fault = fault
        return faults

    def reads(self, pattern=""):
        return [s for s in self.seen if "Range" in s.headers and re.search(pattern, s.path)]


@functools.lru_cache(maxsize=8)
def _content(path, *version):
    content = path.read_bytes()
    return content, zlib.crc32(content)


class FileServer(Server):
    has_ranges = has_index = has_tags = True
    longest_range = 1 << 40

    def __init__(self, folder):
        self.folder = folder
        super().__init__()

    def answer(self, request, body, fault):
        path = self.folder / unquote(request.path.partition("?")[0]).lstrip("/")
        if path.is_dir() and self.has_index and request.path.partition("?")[0].endswith("/"):
            names = [quote(p.name) + "/" * p.is_dir() for p in path.iterdir()]
            links = "".join(f'<a href="{name}">x</a>' for name in ["../", "?C=N", *names])
            return 200, {"Content-Type": "text/html"}, links.encode()
        if not path.is_file():
            return 404, {}, b""
        content, checksum = _content(path, path.stat().st_mtime_ns, path.stat().st_ino)
        headers = {"ETag": f'"{checksum}"'} if self.has_tags else {}
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if not asked or not self.has_ranges:
            return 200, headers, content
        start, last = (int(side) - (fault == "shift") for side in asked.groups())
        if start >= len(content):
            return 416, headers, b""
        last = min(last, len(content) - 1, start + self.longest_range - 1)
        headers["Content-Range"] = f"bytes {start}-{last}/{len(content)}"
        return 206, headers, content[start : last + 1]


class Proxy(Server):
    def __init__(self, port):
        self.port = port
        super().__init__()

    def answer(self, request, body, fault):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as upstream:
            headers = {name: value for name, value in request.headers.items() if name != "Expect"}
            upstream.request(request.command, request.path, body, headers)
            reply = upstream.getresponse()
            own = ("transfer-encoding", "connection", "date", "server")
            headers = {k.title(): v for k, v in reply.getheaders() if k.lower() not in own}
            return reply.status, headers, reply.read()


class GoogleProxy(Proxy):
    """Adds what the emulator lacks: objects that are stored with `Content-Encoding: gzip`."""

    gzip_encoded = ()

    def answer(self, request, body, fault):
        is_encoded = any(
            unquote(request.path).partition("?")[0].endswith(n) for n in self.gzip_encoded
        )
        is_transcoded = "gzip" not in request.headers.get("Accept-Encoding", "")
        if is_encoded and is_transcoded:
            del request.headers["Range"]
        status, headers, content = super().answer(request, body, fault)
        if status >= 300 or request.command != "GET":
            return status, headers, content
        headers.pop("Content-Length", None)
        if "alt=media" not in request.path:
            facts = json.loads(content)
            for item in facts.get("items", [facts]):
                if item.get("name", "").endswith(self.gzip_encoded):
                    item["contentEncoding"] = "gzip"
            content = json.dumps(facts).encode()
        elif is_encoded and is_transcoded:
            content = gzip.decompress(content)
        elif is_encoded:
            headers["Content-Encoding"] = "gzip"
        return status, headers, content


class Hub(FileServer):
    """The little of Hugging Face's hub that reading hf://datasets/org/name takes."""

    def answer(self, request, body, fault):
        path, _, query = unquote(request.path).partition("?")
        if path.startswith("/datasets/org/name/resolve/main/"):
            return 302, {"Location": path.partition("/resolve/main")[2]}, b""
        if path == "/api/datasets/org/name":
            return 200, {}, b'{"id": "org/name"}'
        if not path.startswith(tree := "/api/datasets/org/name/tree/main"):
            return super().answer(request, body, fault)
        top = self.folder / path[len(tree) :].lstrip("/")
        if not top.is_dir():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        entries = [
            {
                "type": "file" if found.is_file() else "directory",
                "path": found.relative_to(self.folder).as_posix(),
                "size": found.stat().st_size,
                "oid": str(found.stat().st_mtime_ns),
            }
            for found in top.glob("**/*" if "recursive=true" in query.lower() else "*")
        ]
        return 200, {}, json.dumps(entries).encode()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]
