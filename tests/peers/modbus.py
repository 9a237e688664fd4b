"""Modbus peers that share no code with rtdic or pymodbus: mbpoll, a raw client, and a device to poll."""

import re
import socket
import struct
import subprocess
import threading
from contextlib import suppress

from tests.support import find_program

_MBPOLL_TYPE_SUFFIXES = {"uint16": "", "int32": ":int", "uint32": ":int", "float32": ":float"}


class RequestError(Exception):
    """A failed request. The argument is mbpoll's error output or the Modbus exception code."""


def run_mbpoll(port, *options, values=()):
    arguments = [find_program("mbpoll"), "-0", "-1", "-p", port, *options, "127.0.0.1", *values]
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=20)
    if result.returncode or "failed" in result.stderr:
        raise RequestError(result.stderr)
    return [float(number) for number in re.findall(r"^\[\d+\]:\s+(\S+)", result.stdout, re.MULTILINE)]


def read_value(port, rows, name, high_first=True):
    """Read with mbpoll. `name` is a row's name, such as "gauge: strain: value"."""
    (row,) = (row for row in rows if row.name == name)
    order_options = ["-B"] if high_first else []
    return run_mbpoll(port, "-t", f"3{_MBPOLL_TYPE_SUFFIXES[row.type]}", "-r", row.address, *order_options)[0]


def write_registers(port, address, *values):
    run_mbpoll(port, "-t", 4, "-r", address, values=values)


def read_health(port):
    """Return the health register as a bool, or None if the server does not respond."""
    with suppress(OSError), Client(port, timeout=0.5) as client:
        return client.read(1) == [1]
    return None


def build_frame(body, unit=1, transaction=0xFFFF):
    return struct.pack(">HHHB", transaction, 0, len(body) + 1, unit) + body


def _receive_exactly(connection, count):
    data = b""
    while len(data) < count:
        if not (chunk := connection.recv(count - len(data))):
            raise ConnectionResetError
        data += chunk
    return data


class Client(socket.socket):
    """A persistent connection, like that of a PLC."""

    def __init__(self, port, timeout=10):
        super().__init__()
        self.settimeout(timeout)
        if error := self.connect_ex(("127.0.0.1", port)):
            self.close()
            raise OSError(error, "cannot connect")

    def send_request(self, body, unit=1):
        self.sendall(build_frame(body, unit))
        transaction, _, length, response_unit = struct.unpack(">HHHB", _receive_exactly(self, 7))
        response = _receive_exactly(self, length - 1)
        assert (transaction, response_unit, response[0] & 0x7F) == (0xFFFF, unit, body[0] & 0x7F)
        if response[0] & 0x80:
            raise RequestError(response[1])
        return response

    def read(self, address, count=1):
        return list(
            struct.unpack(f">{count}H", self.send_request(struct.pack(">BHH", 4, address, count))[2:])
        )

    def write(self, address, *values):
        self.send_request(
            struct.pack(f">BHHB{len(values)}H", 16, address, len(values), 2 * len(values), *values)
        )


class Device:
    """Serves one client at a time. `tables` maps (unit, function code, address) to a register value."""

    def __init__(self, port, tables, modify_response=lambda response: response):
        self._tables = tables
        self._modify_response = modify_response
        self._sockets = [socket.create_server(("127.0.0.1", port))]
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        while self._thread.is_alive():
            for open_socket in self._sockets:
                with suppress(OSError):
                    open_socket.shutdown(socket.SHUT_RDWR)
            self._thread.join(0.01)

    def _serve(self):
        with self._sockets[0] as listener, suppress(OSError):
            while True:
                with listener.accept()[0] as connection, suppress(OSError):
                    self._sockets.append(connection)
                    while True:
                        connection.sendall(
                            self._modify_response(self._build_response(_receive_exactly(connection, 12)))
                        )

    def _build_response(self, request):
        transaction, _, _, unit, function, address, count = struct.unpack(">HHHBBHH", request)
        try:
            words = [self._tables[unit, function, address + offset] for offset in range(count)]
        except KeyError:
            return build_frame(bytes([function | 0x80, 2]), unit, transaction)
        return build_frame(struct.pack(f">BB{count}H", function, 2 * count, *words), unit, transaction)
