"""Polls a channel from a Modbus TCP device."""

import logging
import math
import socket
import threading
import time

from pymodbus.exceptions import ModbusException
from pymodbus.framer.base import FramerSocket
from pymodbus.pdu import ModbusPdu, PDUexception
from pymodbus.pdu.data_message import PDUreadHoldingRegisters, PDUreadInputRegisters

from rtdic.config.modbus import ModbusChannel, decode_registers, get_register_count
from rtdic.errors import OutageError
from rtdic.sources.channels.history import SampleHistory

_REQUEST_TYPES = {"input": PDUreadInputRegisters, "holding": PDUreadHoldingRegisters}
_MAX_TIMEOUT = 5.0  # s. The timeout is the channel's `max_age`, up to this limit
_RETRY_DELAY = 0.25  # s
_RECEIVE_SIZE = 512  # bytes. A Modbus TCP frame has at most 260
_HINTS_BY_EXCEPTION_CODE = {
    1: ". Check `table`",  # illegal function
    2: ". Check `table` and `address`, which counts from 0: 40001 is holding register 0",  # illegal address
    10: ". Check `unit_id`",  # gateway path unavailable
    11: ". Check `unit_id`",  # gateway target failed to respond
}

log = logging.getLogger(__name__)
logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)


class ModbusReader:
    """Polls one value in a background thread, and adds the samples to `history`.

    It uses its own socket, because the pymodbus client runs a second thread and hides why a request failed.
    """

    def __init__(self, name: str, settings: ModbusChannel, history: SampleHistory) -> None:
        self._name = name
        self._settings = settings
        self._history = history
        self._framer = FramerSocket(False, None)
        self._timeout = min(settings.max_age, _MAX_TIMEOUT)
        self._request = _REQUEST_TYPES[settings.table](
            True, settings.unit_id, address=settings.address, count=get_register_count(settings.type)
        )
        self._is_failing = False
        self._close_event = threading.Event()
        threading.Thread(target=self._run_connection_loop, name=f"channel {name}", daemon=True).start()

    def close(self) -> None:
        self._close_event.set()

    def _run_connection_loop(self) -> None:
        address = self._settings.host, self._settings.port
        while not self._close_event.is_set():
            # Every failure closes the connection, so a late response is never matched to a later request.
            try:
                with socket.create_connection(address, self._timeout) as connection:
                    self._poll_device(connection)
            except (OSError, OutageError) as error:
                self._history.add_sample(time.time(), math.nan)
                if not self._is_failing and not self._close_event.is_set():
                    cause = getattr(error, "strerror", None) or error
                    log.warning("Channel %r has no value from %s, port %d: %s.", self._name, *address, cause)
                self._is_failing = True
                self._close_event.wait(_RETRY_DELAY)

    def _poll_device(self, connection: socket.socket) -> None:
        """Sample the value until the reader is closed. Each sample is dated at half of its round trip."""
        delay = 0.0
        while not self._close_event.wait(delay):
            request_time = time.monotonic()
            response = self._send_request(connection, request_time + self._timeout)
            round_trip_time = time.monotonic() - request_time
            self._history.add_sample(time.time() - round_trip_time / 2, self._decode_response(response))
            if self._is_failing:
                log.info("Channel %r has a value again.", self._name)
            self._is_failing = False
            delay = max(self._settings.interval - round_trip_time, 0)

    def _send_request(self, connection: socket.socket, deadline: float) -> ModbusPdu:
        """Return the response, which must arrive before `deadline` on the monotonic clock."""
        request = self._request
        request.transaction_id = self._framer.next_transaction_id(request.transaction_id)
        connection.sendall(self._framer.buildFrame(request))
        received = b""
        while (remaining_time := deadline - time.monotonic()) > 0:
            connection.settimeout(remaining_time)
            chunk = connection.recv(_RECEIVE_SIZE)
            if not chunk:
                raise OutageError("the device closed the connection")
            received += chunk
            try:
                consumed_size, response = self._framer.handleFrame(received, request.dev_id, 0)
            except ModbusException:
                raise OutageError("the response is not Modbus") from None
            if response and response.transaction_id == request.transaction_id:
                return response
            if consumed_size:
                raise OutageError("the response does not match the request")
        raise TimeoutError("timed out")

    def _decode_response(self, response: ModbusPdu) -> float:
        if isinstance(response, PDUexception):
            code = int(response.exception_code)
            hint = _HINTS_BY_EXCEPTION_CODE.get(code, "")
            raise OutageError(f"the device responds with Modbus exception {code}{hint}")
        if response.function_code != self._request.function_code or response.count != self._request.count:
            raise OutageError("the response has other registers than were requested")
        return decode_registers(list(response.registers), self._settings.type, self._settings.word_order)
