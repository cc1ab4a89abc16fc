"""The web server. It answers only GET, only on this machine, and takes no path from a request."""

import errno
import os
import socket
import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import flask
from werkzeug import serving
from werkzeug.exceptions import BadRequest, Forbidden, HTTPException

from feedmill.errors import FeedmillError
from feedmill.pipeline.workers import default_workers
from feedmill.tools.viewer.jobs import StillWorkingError
from feedmill.tools.viewer.library import Library, NotThereError, View

_HOST = "127.0.0.1"
_USUAL_PORT = 8377
_MOST_ITEMS = 64  # In one answer.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # The next run on this port may show other data.
}


def listen(port: int | None) -> socket.socket:
    """On this port; or by default the usual one, so that old addresses work, or else any."""
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
        detail = "" if error.errno == errno.EADDRINUSE else f" ({os.strerror(error.errno or 0)})"
        raise OSError(
            f"port {port} {cause}{detail}. Choose another with --port, or leave that out."
        ) from None


def address_of(listener: socket.socket) -> str:
    return f"http://{_HOST}:{listener.getsockname()[1]}/"


def serve(library: Library, listener: socket.socket) -> None:
    """Until Ctrl-C."""
    port = listener.getsockname()[1]
    app = make_app(library, port)
    options: dict[str, Any] = {"request_handler": _QuietHandler, "fd": listener.fileno()}
    serving.make_server(_HOST, port, app, threaded=True, **options).serve_forever()


class _QuietHandler(serving.WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        pass


def _number(name: str) -> int | None:
    text = flask.request.args.get(name)
    if text is not None and not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise BadRequest(f"{name} must be a whole number, 0 or more.")
    return None if text is None else int(text)


def _view() -> View:
    get = flask.request.args.get
    return View(get("split"), get("class"), _number("shuffle"), get("audit"), _number("group"))


def _is_marked() -> bool:
    return "plain" not in flask.request.args


def make_app(library: Library, port: int) -> flask.Flask:
    app = flask.Flask(__name__, static_folder="page", static_url_path="/page")
    hosts = {name + f":{port}" * (port != 80) for name in (_HOST, "localhost")}
    readers = threading.Semaphore(max(2, min(4, default_workers())))  # Bounds the memory.

    @app.before_request
    def check_host() -> None:
        """A site that points its own name at this machine must not be able to read the data."""
        headers = flask.request.headers
        if headers.get("Host", "").lower() not in hosts:
            raise Forbidden(f"This page is only at http://{_HOST}:{port}/.")
        if flask.request.path != "/" and headers.get("Sec-Fetch-Site", "none").endswith("-site"):
            raise Forbidden("Other sites may not ask for the data.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    def part(read: Callable[[View, int, int, bool], Any]) -> Any:
        start = _number("start") or 0
        with readers:
            return read(
                _view(), start, start + min(_number("count") or 1, _MOST_ITEMS), _is_marked()
            )

    answers: dict[str, Callable[[], Any]] = {
        "overview": library.overview,
        "audit": library.audit,
        "classes": lambda: library.classes(_view().split, "insist" in flask.request.args),
        "view": lambda: library.describe(_view()),
        "cards": lambda: part(library.cards),
        "groups": lambda: part(library.groups),
        "row": lambda: library.detail(_view(), _number("open") or 0, _is_marked()),
    }

    @app.get("/")
    def page() -> flask.Response:
        return app.send_static_file("index.html")

    @app.get(f"/api/<any({', '.join(answers)}):name>")
    def answer(name: str) -> tuple[flask.Response, int]:
        try:
            return flask.jsonify(answers[name]()), 200
        except StillWorkingError as waiting:
            return flask.jsonify(asdict(waiting.status)), 202
        except NotThereError as error:
            return flask.jsonify(error=str(error)), 404
        except (FeedmillError, OSError, ValueError, TypeError, ImportError, MemoryError) as error:
            return flask.jsonify(error=str(error) or type(error).__name__), 422

    @app.errorhandler(HTTPException)
    def refusal(error: HTTPException) -> tuple[flask.Response, int]:
        return flask.jsonify(error=error.description), error.code or 500

    return app
