"""Access control of the dashboard, tested on servers that the tests start on loopback."""

import asyncio
import http.client
import ssl
import subprocess
import threading
from urllib.parse import urlencode

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from rtdic.config.dashboard import TOKEN_VARIABLE, Dashboard
from rtdic.dashboard.access_control import AccessControlMiddleware, read_token
from rtdic.dashboard.live.client import SupervisorClient
from rtdic.errors import InputError
from rtdic.pipeline.messages.requests import StopRequest
from tests.dashboard.support import serve_dashboard, wait_until
from tests.support import find_program
from tools.benchmarks.pipeline import find_free_port

VALID_TOKEN = "correct horse & bättery"
WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def send_request(port, path="/", headers=None, token=None, tls=None):
    if tls:
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port)
    body = None if token is None else urlencode({"token": token})
    connection.request("POST" if body else "GET", path, body, headers or {})
    with connection.getresponse() as response:
        connection.close()
        return response


@pytest.fixture(scope="module")
def port():
    """The port of a server that has the middleware and no token."""
    port = find_free_port()
    application = Starlette(routes=[Route("/{any:path}", lambda _: PlainTextResponse(""))])
    middleware = AccessControlMiddleware(application, None, port)
    server = uvicorn.Server(uvicorn.Config(middleware, port=port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run)
    thread.start()
    wait_until(lambda: server.started)
    yield port
    server.should_exit = True
    thread.join()


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/", {}, 200),
        ("/", {"Host": "localhost:9000"}, 200),  # through a tunnel
        ("/", {"Host": "[::1]:9000"}, 200),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),  # by a link
        ("/picture", {"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ("/", {"Host": "site.example"}, 403),
        ("/", {"Host": "127.0.0.1.site.example"}, 403),
        ("/", {"Host": "localhost.site.example"}, 403),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("/picture", {"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ("/picture", {"Origin": "null"}, 403),
        ("/picture", {"Sec-Fetch-Site": "same-site"}, 403),
        ("/picture", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
    ],
)
def test_only_same_origin_requests_and_navigations_are_served(port, path, headers, status):
    response = send_request(port, path, headers)
    assert response.status == status
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


def test_a_host_other_than_loopback_needs_a_long_token(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    assert read_token(Dashboard()) is None
    with pytest.raises(InputError, match=TOKEN_VARIABLE):
        read_token(Dashboard(host="0.0.0.0"))
    monkeypatch.setenv(TOKEN_VARIABLE, "sesame")
    with pytest.raises(InputError, match="at least 16") as error_info:
        read_token(Dashboard())
    assert "sesame" not in str(error_info.value)


def test_a_tls_server_requires_its_token_and_its_own_origin(tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=rig -keyout k -out c"
    arguments = [find_program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.create_default_context(cafile=tmp_path / "c")
    port = find_free_port()
    (tmp_path / "rig.toml").write_text(
        "source = {kind = 'simulator', width = 128, height = 128, cycle = 2}\n"
        f"dashboard = {{port = {port}, certificate = 'c', key = 'k'}}\n"
    )
    websocket_path = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
    with serve_dashboard(tmp_path, "setup", "rig.toml", "--no-browser", **{TOKEN_VARIABLE: VALID_TOKEN}) as (
        _,
        address,
    ):
        assert address == f"https://127.0.0.1:{port}"
        assert [send_request(port, path, tls=tls).status for path in ("/", "/picture")] == [401, 401]
        assert send_request(port, websocket_path, WEBSOCKET_HEADERS, tls=tls).status == 403
        assert send_request(port, token=VALID_TOKEN[:-1], tls=tls).status == 401
        cookie = send_request(port, token=VALID_TOKEN, tls=tls).headers["Set-Cookie"]
        assert all(attribute in cookie for attribute in ("HttpOnly", "SameSite=strict", "Secure"))
        assert "horse" not in cookie
        cookie_headers = {"Cookie": cookie.partition(";")[0]}
        assert [send_request(port, path, cookie_headers, tls=tls).status for path in ("/", "/picture")] == [
            200,
            200,
        ]
        for origin, status in [(address, 101), ("https://127.0.0.1:1", 403)]:
            assert (
                send_request(
                    port, websocket_path, WEBSOCKET_HEADERS | cookie_headers | {"Origin": origin}, tls=tls
                ).status
                == status
            )


def test_a_read_only_client_rejects_requests_of_an_authorized_session():
    client = SupervisorClient("inproc://unused", is_read_only=True, is_session_authorized=lambda: True)
    reply = asyncio.run(client.send_request(StopRequest()))
    assert (reply.severity, reply.text) == ("error", "This dashboard is read-only.")
