"""The Modbus TCP server.

pymodbus decodes and encodes. Its server is not used, because it queues responses without limit for a client
that does not read them, and does not identify the client of a write.
"""

import asyncio
import logging
import math
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import ModbusException
from pymodbus.framer.base import FramerSocket
from pymodbus.pdu import ModbusPdu, PDUexception

from rtdic.config.modbus import Modbus
from rtdic.integrations.register_layout import ACKNOWLEDGE_ALL, ACKNOWLEDGE_ONE, REZERO
from rtdic.integrations.registers import RegisterMap
from rtdic.messaging.tcp_listener import open_listener
from rtdic.monitoring.snapshot_store import Command, Event, SnapshotStore

_UNIT_IDS = (1, 0, 255)  # the last two are how clients address a device that is not behind a gateway
_READ_FUNCTION_CODES = (3, 4)
_WRITE_FUNCTION_CODES = (6, 16, 23)
_MAX_CLIENTS = 32
_RESPONSE_PAUSE = 0.001  # seconds after each response, so that requests cannot starve alarm evaluation
# Seconds for which written values persist after a disconnect, because some clients connect for each request.
_WRITE_RETENTION_TIME = 2.0
_MBAP_PREFIX_SIZE = 6  # bytes: transaction ID, protocol ID and length
_MAX_FRAME_LENGTH = 254  # bytes: the unit ID and a PDU of up to 253 bytes

log = logging.getLogger(__name__)
logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)


@dataclass(eq=False)
class _Client:
    host: str
    transport: asyncio.WriteTransport
    last_request_time: float = field(default_factory=time.monotonic)
    last_write_time: float = -math.inf
    written_values: dict[int, int] = field(default_factory=dict)
    """The last value that this client wrote to each address."""

    @property
    def has_recent_write(self) -> bool:
        return time.monotonic() - self.last_write_time < _WRITE_RETENTION_TIME


class ModbusLink:
    """Serves the register map from a background thread, and submits the enabled commands."""

    def __init__(self, settings: Modbus, store: SnapshotStore) -> None:
        self._store = store
        self._register_map = RegisterMap(settings, store.signals, store.alarms)
        self._commands: dict[int, dict[int, Command]] = {}  # by address and value
        if settings.allow_acknowledge:
            self._commands[ACKNOWLEDGE_ALL] = {1: Command("acknowledge", "Modbus")}
            self._commands[ACKNOWLEDGE_ONE] = {
                address: Command("acknowledge", "Modbus", name)
                for address, name in self._register_map.alarms.items()
            }
        if settings.allow_rezero:
            self._commands[REZERO] = {1: Command("rezero", "Modbus")}
        self._framer = FramerSocket(True, None)
        self._request_lock = asyncio.Lock()
        self._clients: dict[_Client, asyncio.Task[None]] = {}
        self._disconnected_clients: dict[str, _Client] = {}
        self._closed: Future[None] = Future()
        listener = open_listener("Modbus", settings.host, settings.port)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(listener)], name="modbus", daemon=True
        )
        self._thread.start()

    def publish_event(self, event: Event) -> None:
        """Do nothing: Modbus has no events."""

    def close(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)
        self._thread.join(0.5)

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(self._accept_client, sock=listener)
        await asyncio.wrap_future(self._closed)
        server.close()

    def _accept_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Drop the longest idle client. Refusing the new one would let dead connections block the PLC.
        open_clients = [client for client in self._clients if not client.transport.is_closing()]
        if len(open_clients) >= _MAX_CLIENTS:
            min(open_clients, key=lambda client: client.last_request_time).transport.abort()
        host, *_ = writer.get_extra_info("peername") or [""]
        client = _Client(host, writer.transport)
        self._clients[client] = asyncio.create_task(self._serve_client(client, reader, writer))
        self._clients[client].add_done_callback(lambda _: self._remove_client(client))

    def _remove_client(self, client: _Client) -> None:
        client.transport.abort()
        del self._clients[client]

    async def _serve_client(
        self, client: _Client, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, EOFError):
            while True:
                header = await reader.readexactly(_MBAP_PREFIX_SIZE)
                protocol = int.from_bytes(header[2:4])
                length = int.from_bytes(header[4:])
                if protocol or not 2 <= length <= _MAX_FRAME_LENGTH:
                    break
                frame = header + await reader.readexactly(length)
                client.last_request_time = time.monotonic()
                async with self._request_lock:
                    response = await self._handle_request(client, frame)
                    response.transaction_id = int.from_bytes(header[:2])
                    writer.write(self._framer.buildFrame(response))
                    await asyncio.sleep(_RESPONSE_PAUSE)
                await writer.drain()
        self._disconnected_clients = {
            other.host: other
            for other in (*self._disconnected_clients.values(), client)
            if other.has_recent_write
        }

    async def _handle_request(self, client: _Client, frame: bytes) -> ModbusPdu:
        unit, function = frame[6:8]
        if unit not in _UNIT_IDS:
            return PDUexception(unit, function, ExcCodes.GATEWAY_NO_RESPONSE)
        is_allowed_write = function in _WRITE_FUNCTION_CODES and bool(self._commands)
        if function not in _READ_FUNCTION_CODES and not is_allowed_write:
            return PDUexception(unit, function, ExcCodes.ILLEGAL_FUNCTION)
        with suppress(ModbusException):
            if request := self._framer.handleFrame(frame, 0, 0)[1]:
                # Check the read range first, so that a rejected read/write request has no effect.
                if not request.isError() and request.address + request.count > self._register_map.end:
                    return PDUexception(unit, function, ExcCodes.ILLEGAL_ADDRESS)
                return await request.build_response(
                    partial(self._read_registers, client), partial(self._write_registers, client)
                )
        return PDUexception(unit, function, ExcCodes.ILLEGAL_VALUE)

    async def _read_registers(
        self, client: _Client, unit: int, function: int, address: int, count: int
    ) -> list[int]:
        words = self._register_map.read(self._store.get_snapshot(), address, count)
        return [client.written_values.get(register, word) for register, word in enumerate(words, address)]

    async def _write_registers(
        self, client: _Client, unit: int, function: int, address: int, values: Sequence[int]
    ) -> ExcCodes | None:
        """Write all registers or none. A command runs when this client changes a register from 0."""
        written_values = dict(enumerate(values, address))
        if not written_values.keys() <= self._commands.keys():
            return ExcCodes.ILLEGAL_ADDRESS
        if any(value and value not in self._commands[register] for register, value in written_values.items()):
            return ExcCodes.ILLEGAL_VALUE
        if not client.written_values:
            previous_client = self._disconnected_clients.pop(client.host, None)
            if previous_client and previous_client.has_recent_write:
                client.written_values = previous_client.written_values
        for register, value in written_values.items():
            if value and register not in client.written_values:
                log.warning(
                    "Modbus register %d was set by %s without a 0 before: ignored.", register, client.host
                )
            elif value and not client.written_values[register]:
                self._store.submit_command(self._commands[register][value])
        client.written_values |= written_values
        client.last_write_time = time.monotonic()
        return None
