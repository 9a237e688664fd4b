"""Runs the OPC UA server in a background thread."""

import asyncio
import logging
import threading

from rtdic.config.opcua import OpcUa
from rtdic.integrations.opcua_security import EnvironmentUserManager, Identity
from rtdic.integrations.opcua_server import SnapshotServer
from rtdic.messaging.tcp_listener import open_listener
from rtdic.monitoring.snapshot_store import Event, SnapshotStore

log = logging.getLogger(__name__)


class OpcUaLink:
    """Binds its port immediately. Clients wait in the listen backlog for the 1 to 2 s that asyncua loads."""

    def __init__(self, settings: OpcUa, store: SnapshotStore) -> None:
        asyncua_logger = logging.getLogger("asyncua")
        asyncua_logger.handlers = [logging.NullHandler()]
        asyncua_logger.propagate = False
        security = (EnvironmentUserManager(), Identity(settings)) if settings.is_encrypted else None
        self._listener = open_listener("OPC UA", settings.host, settings.port)
        self._server = SnapshotServer(settings, store, security)
        self._close_requested = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="opcua", daemon=True)
        self._thread.start()

    def publish_event(self, event: Event) -> None:
        """Do nothing: clients subscribe to the variables instead."""

    def close(self) -> None:
        self._close_requested.set()
        self._thread.join(0.4)

    async def _run(self) -> None:
        asyncio.get_running_loop().set_exception_handler(lambda _, context: log.debug("OPC UA: %s", context))
        with self._listener:
            server_task = asyncio.create_task(self._server.serve(self._listener))
            while not (self._close_requested.is_set() or server_task.done()):
                await asyncio.wait([server_task], timeout=0.1)
            server_task.cancel()
            await asyncio.wait([server_task])
        if not server_task.cancelled():
            log.error("The OPC UA server has failed, and serves nothing: %r", server_task.exception())
