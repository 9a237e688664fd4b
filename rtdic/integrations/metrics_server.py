"""The HTTP server that Prometheus scrapes.

`prometheus_client.start_http_server` is not used, because it checks no bearer token and limits neither the
connections nor the scrape rate. This server shares a process with alarm evaluation, so it needs both limits.
"""

import hmac
import logging
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

_REQUEST_TIMEOUT = 5.0  # seconds for a request and its response
_MAX_CLIENTS = 32
# The pause between scrapes, as a multiple of a scrape's CPU time. It leaves CPU time for the monitor.
_THROTTLE_FACTOR = 4
_ACCEPT_PAUSE = 0.005  # seconds; limits the accept rate, so further connections wait in the listen backlog

_log = logging.getLogger(__name__)


class _Handler(BaseHTTPRequestHandler):
    server: "ScrapeServer"

    def do_GET(self) -> None:
        if not self.server.is_authorized(self.headers.get("Authorization", "")):
            self._send_body(HTTPStatus.UNAUTHORIZED, b"A bearer token is needed.\n")
        elif self.path.partition("?")[0] not in ("/metrics", "/metrics/"):
            self._send_body(HTTPStatus.NOT_FOUND, b"The metrics are at /metrics.\n")
        elif page := self.server.scrape():
            self._send_body(HTTPStatus.OK, page)
        else:
            self._send_body(HTTPStatus.SERVICE_UNAVAILABLE, b"There are too many scrapes at once.\n")

    def _send_body(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        if status == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Do not log requests."""


class ScrapeServer(ThreadingTCPServer):
    """Disconnects clients that time out, and the oldest clients when there are too many."""

    daemon_threads = True

    def __init__(self, listener: socket.socket, token: str, render_page: Callable[[], bytes]) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._token = os.fsencode(token)
        self._render_page = render_page
        self._clients: list[tuple[float, socket.socket]] = []
        self._scrape_lock = threading.Lock()
        self._next_scrape_time = -math.inf

    def is_authorized(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(token.strip().encode("latin-1"), self._token)
        return not self._token or (matches and scheme.lower() == "bearer")

    def scrape(self) -> bytes | None:
        """Return the metrics page, or None if other scrapes hold the lock for 1 s."""
        if not self._scrape_lock.acquire(timeout=1):
            return None
        try:
            time.sleep(max(self._next_scrape_time - time.monotonic(), 0))
            start = time.thread_time()
            page = self._render_page()
            self._next_scrape_time = time.monotonic() + _THROTTLE_FACTOR * (time.thread_time() - start)
            return page
        finally:
            self._scrape_lock.release()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._clients.append((time.monotonic(), request))
        super().process_request(request, client_address)
        time.sleep(_ACCEPT_PAUSE)

    def service_actions(self) -> None:
        self._clients = [
            (accept_time, client) for accept_time, client in self._clients if client.fileno() >= 0
        ]
        for newer_count, (accept_time, client) in enumerate(reversed(self._clients)):
            if newer_count >= _MAX_CLIENTS or time.monotonic() - accept_time > _REQUEST_TIMEOUT:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            _log.exception("A scrape of the metrics failed.")
