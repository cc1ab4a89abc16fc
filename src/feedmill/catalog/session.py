"""A session of requests that follows a redirect as it is spelled, since signatures cover that.

Left alone, requests unescapes some characters, and urllib3 puts the other escapes in upper case.
"""

from typing import Any
from urllib.parse import urlsplit

import requests
import requests.adapters

from feedmill.storage.remote.urls import redirect_target


class Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        for scheme in ("http://", "https://"):
            self.mount(scheme, _Adapter())

    def rebuild_method(self, prepared_request: Any, response: Any) -> None:
        """Called for each redirect, once requests has worked out its own spelling."""
        location = self.get_redirect_target(response) or ""
        prepared_request.url = redirect_target(response.url, location)
        super().rebuild_method(prepared_request, response)


class _Adapter(requests.adapters.HTTPAdapter):
    _spelled = ""

    def get_connection_with_tls_context(self, request: Any, *others: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(request, *others, **options)
        adapter, self._spelled = self, request.path_url

        class Connection(type(pool).ConnectionCls):  # type: ignore[misc]
            def putrequest(self, method: str, url: str, *others: Any, **options: Any) -> None:
                parts = urlsplit(url)  # A proxy is asked for the whole address.
                root = "" if url.startswith("/") else f"{parts.scheme}://{parts.netloc}"
                super().putrequest(method, root + adapter._spelled, *others, **options)

        pool.ConnectionCls = Connection
        return pool
