"""An HTTP server that misbehaves to a script. A behaviour is a function of a request and a file."""

import contextlib
import gzip
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

IMAGES = "t10k-images-idx3-ubyte.gz"
LABELS = "t10k-labels-idx1-ubyte.gz"
PAGE = b"<!DOCTYPE html><html><body>Sign in to use this network</body></html>"


class Mirror(ThreadingHTTPServer):
    """Answers the requests for `scripted` by the script, whose last step repeats; others well."""

    def __init__(self, files, script, scripted=IMAGES, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        self.files, self.script, self.scripted = files, list(script) or [well], scripted
        self.requests = []
        self.closing = threading.Event()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def offsets(self, name=IMAGES):
        """Where each request for a file asked to start."""
        return [request.offset for request in self.requests if request.name == name]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        self.name = self.path.partition("?")[0].rpartition("/")[2]
        self.offset = int(re.sub(r"\D", "", self.headers.get("Range", "0")))
        mirror, behaviour = self.server, well
        mirror.requests.append(self)
        if self.name not in mirror.files:
            behaviour = status(404)
        elif self.name == mirror.scripted:
            behaviour = mirror.script.pop(0) if len(mirror.script) > 1 else mirror.script[0]
        with contextlib.suppress(OSError):
            behaviour(self, mirror.files.get(self.name))

    def begin(self, code, **headers):
        self.send_response(code)
        self.send_header("Connection", "close")
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def begin_range(self, data, stop=None, **headers):
        """Send the headers for the part that was asked for, and return that part."""
        part = data[self.offset : stop]
        if self.offset or stop:
            last = self.offset + len(part) - 1
            headers["Content_Range"] = f"bytes {self.offset}-{last}/{len(data)}"
        self.begin(206 if "Content_Range" in headers else 200, Content_Length=len(part), **headers)
        return part

    def log_message(self, *arguments):
        pass


def well(request, data):
    request.wfile.write(request.begin_range(data))


def status(code, **headers):
    def behave(request, data):
        request.begin(code, Content_Length=len(PAGE), **headers)
        request.wfile.write(PAGE)

    return behave


def sends(change, **headers):
    """Sends `change(data)`, whatever range was asked for."""

    def behave(request, data):
        body = change(data)
        request.begin(200, Content_Length=len(body), **headers)
        request.wfile.write(body)

    return behave


def sends_without_length(change):
    def behave(request, data):
        request.begin(200)
        request.wfile.write(change(data))

    return behave


def drops_after(count, **headers):
    return lambda request, data: request.wfile.write(request.begin_range(data, **headers)[:count])


def stalls_after(count):
    def behave(request, data):
        drops_after(count)(request, data)
        request.server.closing.wait()

    return behave


def hangs_up(request, data):
    pass


def never_answers(request, data):
    request.server.closing.wait()


def gives_short_ranges(request, data):
    request.wfile.write(request.begin_range(data, stop=request.offset + 200_000))


def crawls(request, data):
    part = request.begin_range(data)
    for at in range(0, len(part), 100):
        request.wfile.write(part[at : at + 100])
        if request.server.closing.wait(0.01):
            return


def never_ends(request, data):
    request.begin(200)
    while not request.server.closing.is_set():
        request.wfile.write(data)


def flipped(data):
    return data[:5000] + bytes([data[5000] ^ 1]) + data[5001:]


ignores_range = sends(lambda data: data)
calls_it_gzip = sends(lambda data: data, Content_Encoding="gzip")
packs_it_again = sends(gzip.compress, Content_Encoding="gzip")
packs_it_anew = sends(lambda data: gzip.compress(gzip.decompress(data), 1), Content_Encoding="gzip")


def unpacked(behaviour):
    return lambda request, data: behaviour(request, gzip.decompress(data))


def only_at(path, behaviour):
    """Redirects to `path`, and refuses any other spelling of it, as a signature would."""

    def behave(request, data):
        if request.path.startswith("/mnist/"):
            status(302, Location=path)(request, data)
        else:
            (behaviour if request.path == path else status(403))(request, data)

    return behave
