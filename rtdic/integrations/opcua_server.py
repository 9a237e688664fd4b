"""A read-only asyncua server that limits resource use and enforces the security of its endpoints.

It overrides private members of asyncua, so the dependency has an upper version bound.
"""

import asyncio
import gc
import logging
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from asyncua import ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import USER_TYPES
from asyncua.server.binary_server_asyncio import OPCUAProtocol
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession
from asyncua.server.server import Server
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.object_ids import ObjectIds as Ids
from asyncua.ua.status_codes import StatusCodes

from rtdic.config.opcua import OpcUa
from rtdic.integrations.opcua_nodes import NAMESPACE, SnapshotNodes
from rtdic.integrations.opcua_security import EnvironmentUserManager, Identity, get_application_uri
from rtdic.integrations.opcua_subscriptions import SnapshotSubscriptionService
from rtdic.messaging.tcp_listener import format_host_port
from rtdic.monitoring.snapshot_store import SnapshotStore

log = logging.getLogger(__name__)

_POLICIES = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]
_DISCOVERY_SERVICES = {
    Ids.GetEndpointsRequest_Encoding_DefaultBinary,
    Ids.FindServersRequest_Encoding_DefaultBinary,
}
_ALLOWED_SERVICES = set(USER_TYPES) - {Ids.WriteRequest_Encoding_DefaultBinary}
_MAX_BUFFER_SIZE = 4 << 20  # bytes of a request, and of the responses that a client has not read
_MAX_SESSIONS = 100  # sessions that one connection may create
_MAX_CONNECTIONS = 100
_MAX_SUBSCRIPTIONS = 200
_MAX_QUEUE_LENGTH = 20  # values per monitored item, and unacknowledged messages per subscription


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Each pass of the garbage collector over the address space would stop all threads for 0.1 s or more."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


class _RandomTokenServer(InternalServer):
    def create_session(self, *arguments: Any, **options: Any) -> InternalSession:
        """Use a random token. asyncua's tokens are sequential, so another client could guess one."""
        session = super().create_session(*arguments, **options)
        self.unregister_external_session(session)
        session.auth_token = ua.ByteStringNodeId(ua.ByteString(secrets.token_bytes(32)))
        self.register_external_session(session)
        return session


class SnapshotServer(Server):
    def __init__(
        self, settings: OpcUa, store: SnapshotStore, security: tuple[EnvironmentUserManager, Identity] | None
    ) -> None:
        super().__init__(_RandomTokenServer())
        self._settings = settings
        self.requires_encryption = security is not None
        self.snapshot_nodes = SnapshotNodes(self.iserver, store)
        self.name = self.manufacturer_name = "rtdic"
        self.product_uri = NAMESPACE
        self._application_uri = get_application_uri()
        self.application_type = ua.ApplicationType.Server
        self.set_endpoint(f"opc.tcp://{format_host_port(settings.host, settings.port)}")
        self.allow_remote_admin(False)
        self.set_security_policy(_POLICIES if security else [ua.SecurityPolicyType.NoSecurity])
        self.set_identity_tokens([ua.UserNameIdentityToken if security else ua.AnonymousIdentityToken])
        internal_server = self.iserver
        if security:
            internal_server.user_manager, identity = security
            internal_server.certificate = identity.certificate
            internal_server.private_key = identity.key
            self._application_uri = identity.uri
        internal_server.subscription_service = SnapshotSubscriptionService(
            internal_server, self.snapshot_nodes
        )
        internal_server.max_connections = _MAX_CONNECTIONS
        internal_server.max_subscriptions = _MAX_SUBSCRIPTIONS
        internal_server.max_monitored_item_queue_size = _MAX_QUEUE_LENGTH
        internal_server.max_unacked_messages_per_subscription = _MAX_QUEUE_LENGTH
        self.limits.max_message_size = _MAX_BUFFER_SIZE

    async def serve(self, listener: socket.socket) -> None:
        """Serve clients on `listener` until the task is cancelled."""
        with _suspend_garbage_collection():
            await self.init()
            await self.set_build_info(NAMESPACE, "rtdic", "rtdic", version("rtdic"), "", datetime.now(UTC))
            await self.register_namespace(NAMESPACE)
            await asyncio.to_thread(self.snapshot_nodes.create_nodes, self._settings)
        await self._setup_server_nodes()
        await self.iserver.start()
        clients: list[OPCUAProtocol] = []
        loop = asyncio.get_running_loop()
        tcp_server = await loop.create_server(lambda: _Connection(self, clients), sock=listener)
        log.info("OPC UA is served at %s.", self.endpoint.geturl())
        try:
            await loop.create_future()
        finally:
            tcp_server.close()
            try:
                for subscription in list(self.iserver.subscription_service.subscriptions.values()):
                    await subscription.publish_results()  # the last snapshot, which is unhealthy
            finally:
                for transport in self.iserver.asyncio_transports:
                    transport.abort()


class _Connection(OPCUAProtocol):
    transport: asyncio.Transport

    def __init__(self, server: SnapshotServer, clients: list[OPCUAProtocol]) -> None:
        super().__init__(server.iserver, server._policies, clients, [], server.limits)
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self.processor:
            self.processor = _RequestFilter(self._server, self.transport)
            self.transport.set_write_buffer_limits(_MAX_BUFFER_SIZE)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if len(self._buffer) > self.limits.max_recv_buffer:  # exceeds the maximum chunk size
            self.transport.abort()

    def pause_writing(self) -> None:
        self.transport.abort()


class _RequestFilter(UaProcessor):
    """Checks the service, the encryption and the session count of every request."""

    def __init__(self, server: SnapshotServer, transport: asyncio.Transport) -> None:
        super().__init__(server.iserver, transport, server.limits)
        self._connection.set_policy_factories(server._policies)
        self._server = server
        self._session_count = 0

    async def process(self, header: Any, body: Any) -> Any:
        """Process a request, then pause for the CPU time that it took, so that other threads can run."""
        start = time.thread_time()
        try:
            return await super().process(header, body)  # type: ignore[no-untyped-call]
        except Exception as error:  # asyncua would keep the connection open and never respond
            log.debug("An OPC UA client was dropped: %r", error)
            return False
        finally:
            await asyncio.sleep(time.thread_time() - start)

    async def _process_message(self, typeid: ua.NodeId, *request: Any) -> Any:
        service = typeid.Identifier if typeid.NamespaceIndex == 0 else None
        if service not in _ALLOWED_SERVICES:
            raise ServiceError(StatusCodes.BadUserAccessDenied)
        # asyncua opens an unencrypted channel for discovery, and would then allow a session on it.
        is_encrypted = self._connection.security_policy.Mode == ua.MessageSecurityMode.SignAndEncrypt
        if self._server.requires_encryption and not is_encrypted and service not in _DISCOVERY_SERVICES:
            raise ServiceError(StatusCodes.BadSecurityModeInsufficient)
        if service == Ids.CreateSessionRequest_Encoding_DefaultBinary:
            self._session_count += 1
            if self._session_count > _MAX_SESSIONS:
                return False
            if self.session and not self.session.is_activated():  # nothing else would ever close it
                await self.session.close_session()
        self._server.snapshot_nodes.refresh_snapshot()
        return await super()._process_message(typeid, *request)  # type: ignore[no-untyped-call]

    def send_response(self, *arguments: Any, **options: Any) -> None:
        if not self._transport.is_closing():  # asyncio warns on stderr about a write after closing
            super().send_response(*arguments, **options)  # type: ignore[no-untyped-call]
