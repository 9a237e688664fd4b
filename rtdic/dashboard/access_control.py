"""ASGI middleware that rejects cross-site requests and, if a token is set, requires a login."""

import hmac
import os
import re
from http import HTTPStatus
from urllib.parse import parse_qs

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rtdic.config.dashboard import TOKEN_VARIABLE, Dashboard
from rtdic.dashboard.control_key import add_control_key, derive_control_key
from rtdic.errors import InputError

_MIN_TOKEN_LENGTH = 16
_MAX_LOGIN_BODY_BYTES = 4096
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?")
_SECURITY_HEADERS = {
    # Vue compiles NiceGUI's templates in the browser, which needs inline scripts and eval.
    "Content-Security-Policy": "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_LOGIN_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>rtdic</title>
<link rel="icon" href="data:,"><meta name="color-scheme" content="dark">
<body style="font: 16px system-ui; display: grid; place-content: center; height: 90vh; background: #0d1117">
<form method="post" action="/"><h1>rtdic</h1><p>{}</p>
<input type="password" name="token" aria-label="Token" autofocus> <button>Open</button></form></html>"""


def read_token(settings: Dashboard) -> str | None:
    """Return the token from the environment. None means that none is set, which is valid only on loopback."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if (token or not settings.is_loopback) and len(token) < _MIN_TOKEN_LENGTH:
        raise InputError(
            f"The dashboard on {settings.host} needs a token of at least {_MIN_TOKEN_LENGTH} characters "
            f"in the environment variable {TOKEN_VARIABLE}."
        )
    return token or None


class AccessControlMiddleware:
    """Checks every HTTP request and WebSocket connection, and adds security headers to each response."""

    def __init__(self, app: ASGIApp, token: str | None, port: int) -> None:
        self._app = app
        self._token = os.fsencode(token or "")
        self._cookie_name = f"rtdic-{port}"  # all ports of a host share their cookies
        self._cookie_value = hmac.new(self._token, self._cookie_name.encode(), "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        connection = HTTPConnection(scope)
        is_cross_site = self._is_cross_site(connection)
        if not is_cross_site and self._is_authenticated(connection):
            return await self._app(scope, receive, send_with_headers)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        response: Response
        if is_cross_site:
            text = "Open the dashboard by the address that rtdic printed."
            response = PlainTextResponse(text, HTTPStatus.FORBIDDEN)
        else:
            response = await self._handle_login(Request(scope, receive))
        return await response(scope, receive, send_with_headers)

    def _is_cross_site(self, connection: HTTPConnection) -> bool:
        headers = connection.headers
        host = headers.get("host", "")
        # A site can point its own name at this host (DNS rebinding). With a token, it would lack the cookie.
        if not self._token and not _LOOPBACK_HOST.fullmatch(host):
            return True
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return True
        is_navigation = (
            connection.scope.get("method") == "GET"
            and connection.scope["path"] == "/"
            and headers.get("sec-fetch-dest") == "document"
        )
        return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_navigation

    def _is_authenticated(self, connection: HTTPConnection) -> bool:
        cookie_value = connection.cookies.get(self._cookie_name, "")
        return not self._token or hmac.compare_digest(cookie_value.encode(), self._cookie_value.encode())

    async def _handle_login(self, request: Request) -> Response:
        """The token is posted in a form, because a URL would be stored in logs and the browser's history."""
        if request.method != "POST":
            return HTMLResponse(
                _LOGIN_PAGE.format("This dashboard needs its token."), HTTPStatus.UNAUTHORIZED
            )
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MAX_LOGIN_BODY_BYTES:
                break
        submitted_token = parse_qs(body.decode(errors="replace")).get("token", [""])[0].strip()
        if not (self._token and hmac.compare_digest(submitted_token.encode(), self._token)):
            return HTMLResponse(_LOGIN_PAGE.format("The token is incorrect."), HTTPStatus.UNAUTHORIZED)
        # Browsers also send the cookie to other ports of this host, so the cookie permits only viewing.
        response = RedirectResponse(
            add_control_key("", derive_control_key(submitted_token)), HTTPStatus.SEE_OTHER
        )
        is_https = request.scope["scheme"] == "https"
        response.set_cookie(
            self._cookie_name, self._cookie_value, httponly=True, samesite="strict", secure=is_https
        )
        return response
