"""A small web server for this machine's own browser, which pages from other sites can neither read nor drive."""

import json
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from phytoscan.core.errors import PhytoscanError, describe

MAX_REQUEST_BYTES = 200_000  # An outline that is drawn on a plant takes about 4 kB.
HTML, JSON, JPEG = "text/html; charset=utf-8", "application/json", "image/jpeg"


@dataclass(frozen=True)
class Reply:
    body: bytes
    kind: str = HTML
    status: HTTPStatus = HTTPStatus.OK


def json_reply(data: object, status: HTTPStatus = HTTPStatus.OK) -> Reply:
    return Reply(json.dumps(data).encode(), JSON, status)


class Changes(threading.Condition):
    """A lock on what a page shows, with a `version` that a request for news can wait on."""

    version, closed = 0, False

    def close(self) -> None:
        with self:
            self.closed = True
            self.notify_all()

    def check_open(self) -> None:
        """End a request with no reply once closed, so that its page keeps it for the next server."""
        if self.closed:
            raise ConnectionAbortedError

    def announce(self) -> None:
        with self:
            self.version += 1
            self.notify_all()


class _Handler(BaseHTTPRequestHandler):
    server: "Site"
    timeout = 30

    def do_GET(self) -> None:
        self._answer(self.server.get)

    def do_POST(self) -> None:
        self._answer(self._post)

    def _post(self, path: list[str]) -> Reply | None:
        # Another site's page cannot read the token, nor send this header without a preflight that we never allow.
        if not secrets.compare_digest(self.headers.get("X-Token", "").encode(), self.server.token.encode()):
            return json_reply({"error": "This page is out of date. Reload it."}, HTTPStatus.FORBIDDEN)
        size = int(self.headers.get("Content-Length", 0))
        if not 0 <= size <= MAX_REQUEST_BYTES:
            return json_reply({"error": "the request is too large"}, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        data = json.loads(self.rfile.read(size) or "{}")
        if not isinstance(data, dict):
            raise ValueError("the request must be a JSON object")
        return self.server.post(path, data)

    def _answer(self, route: Callable[[list[str]], Reply | None]) -> None:
        try:
            # A site that points its own name at 127.0.0.1 still sends that name.
            if urlsplit(f"//{self.headers.get('Host', '')}").hostname not in ("127.0.0.1", "localhost"):
                reply = json_reply({"error": f"open {self.server.url}"}, HTTPStatus.FORBIDDEN)
            else:
                path = unquote(urlsplit(self.path).path).split("/")[1:]
                reply = route(path) or json_reply({"error": "not found"}, HTTPStatus.NOT_FOUND)
        except (ConnectionError, TimeoutError):
            raise
        except (PhytoscanError, ValueError, OSError, RecursionError) as error:
            reply = json_reply({"error": describe(error)}, HTTPStatus.BAD_REQUEST)
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.kind)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", "frame-ancestors 'self'")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(reply.body)

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The browser moved on.

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Site(ThreadingHTTPServer):
    """Serves `get` and `post` on the loopback address for the length of a `with` block. Port 0 takes a free port.

    They take an address's path as the list of its parts.
    """

    # On Windows, reuse would let two stations listen on one port.
    allow_reuse_address = os.name == "posix"
    request_queue_size = 64  # A page asks for all its pictures at once.

    def __init__(self, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise PhytoscanError(f"port {port} cannot be used ({error}); choose another with --port") from error
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.token = secrets.token_urlsafe(24)

    def get(self, path: list[str]) -> Reply | None:
        return None

    def post(self, path: list[str], data: dict[str, Any]) -> Reply | None:
        return None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()
