"""The HTTP server of the dashboard, for the page of a rig or of a recording."""

import os
import socket
import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import uvicorn
from nicegui import app, run, ui
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rtdic.config.dashboard import Dashboard
from rtdic.dashboard.access_control import AccessControlMiddleware, read_token
from rtdic.dashboard.control_key import CONTROL_KEY_VARIABLE, derive_control_key
from rtdic.dashboard.live.client import SupervisorClient
from rtdic.dashboard.live.model import LiveModel
from rtdic.dashboard.live.receiver import MessageReceiver
from rtdic.dashboard.packets import Packet, Query, encode_packet
from rtdic.dashboard.review.model import ReviewModel
from rtdic.dashboard.review.page import ReviewPage
from rtdic.dashboard.rig_page import RigPage
from rtdic.dashboard.widgets.controls import LOGO_SVG
from rtdic.dashboard.widgets.session import is_session_authorized
from rtdic.errors import InputError, PortInUseError, RtdicError
from rtdic.messaging.sockets import MessageSocket
from rtdic.messaging.tcp_listener import format_host_port, open_listener

PacketSource = Callable[[Query], Awaitable[Packet | None]]

_SERVER_CHECK_INTERVAL = 0.5  # s between checks that the server's thread is alive
_STARTUP_POLL_INTERVAL = 0.01  # s
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve_rig(
    settings: Dashboard,
    status_link: MessageSocket,
    picture_link: MessageSocket,
    request_endpoint: str,
    on_started: Callable[[str], None],
) -> None:
    """Serve until the ZeroMQ context of the links is terminated. `on_started` receives the page's URL."""
    token = read_token(settings)
    control_key = derive_control_key(token) if token else os.environ.get(CONTROL_KEY_VARIABLE)
    model = LiveModel()
    receiver = MessageReceiver(model, status_link, picture_link)
    supervisor = SupervisorClient(request_endpoint, not settings.control, is_session_authorized)

    def create_page() -> RigPage:
        return RigPage(model, supervisor, control_key)

    with _start_server(settings, create_page, model.pictures.get_packet) as (url, server_thread):
        on_started(url)
        while server_thread.is_alive():
            receiver.receive_messages(_SERVER_CHECK_INTERVAL)
    raise RtdicError("The dashboard's HTTP server has stopped unexpectedly.")


def serve_review(settings: Dashboard, recording: Path, on_started: Callable[[str], None]) -> None:
    """Serve until the process is interrupted. `on_started` receives the page's URL."""
    model = ReviewModel(recording)
    with _start_server(settings, lambda: ReviewPage(model), model.get_packet) as (url, server_thread):
        threading.Thread(target=model.scan_recording, daemon=True).start()
        on_started(url)
        while server_thread.is_alive():
            time.sleep(_SERVER_CHECK_INTERVAL)


def _open_listener(settings: Dashboard) -> socket.socket:
    """If `dashboard.port` is not set and its default is in use, as by another run, use any free port."""
    try:
        return open_listener("the dashboard", settings.host, settings.port)
    except PortInUseError:
        if "port" in settings.model_fields_set:
            raise
    return open_listener("the dashboard", settings.host, 0)


def _create_application(create_page: Callable[[], object], get_packet: PacketSource) -> Starlette:
    """Packet requests bypass NiceGUI's middleware. A plain Starlette also has none of FastAPI's telemetry."""

    async def handle_packet_request(request: Request) -> Response:
        try:
            packet = await get_packet(request.query_params)
        except ValueError:
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        headers = {"Cache-Control": "no-store"}
        if packet is None:
            return Response(None, HTTPStatus.NO_CONTENT, headers)
        return Response(encode_packet(packet), HTTPStatus.OK, headers, "application/octet-stream")

    @ui.page("/")
    def handle_page_request() -> None:
        create_page()

    @app.on_startup
    def shut_down_process_pool() -> None:
        """NiceGUI's pool is never used, and its semaphores would outlive a process that is killed."""
        if run.process_pool:
            run.process_pool.shutdown()
        run.process_pool = None

    application: Any = Starlette(routes=[Route("/picture", handle_packet_request)])
    ui.run_with(
        application,
        title="rtdic",
        favicon=LOGO_SVG,
        dark=True,
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        reconnect_timeout=10,
        message_history_length=0,
        gzip_middleware_factory=None,
        show_welcome_message=False,
    )
    return application  # type: ignore[no-any-return]


@contextmanager
def _start_server(
    settings: Dashboard, create_page: Callable[[], object], get_packet: PacketSource
) -> Iterator[tuple[str, threading.Thread]]:
    """Yield the page's URL and the thread that serves it."""
    token = read_token(settings)
    with _open_listener(settings) as listener:
        port = listener.getsockname()[1]
        config = uvicorn.Config(
            AccessControlMiddleware(_create_application(create_page, get_packet), token, port),
            log_level="error",
            access_log=False,
            proxy_headers=False,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
            ssl_certfile=settings.certificate,
            ssl_keyfile=settings.key,
        )
        try:
            config.load()
        except OSError as error:
            cause = "they are not a pair in PEM format" if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"Cannot use {settings.certificate} and {settings.key}: {cause}.") from None
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener.dup()]], daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(_STARTUP_POLL_INTERVAL)
        scheme = "https" if settings.certificate else "http"
        host = _LOOPBACK_BY_WILDCARD.get(settings.host, settings.host)
        yield f"{scheme}://{format_host_port(host, port)}", thread
