"""Listening TCP sockets for the servers of a run, with errors that the user can act on."""

import errno
import os
import socket

from rtdic.errors import InputError, PortInUseError


def open_listener(service_name: str, host: str, port: int) -> socket.socket:
    """Return a socket that listens on `port` of the IP address `host`.

    `service_name` completes the error message "Cannot serve ...", for example "the dashboard".
    """
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortInUseError(port) from None
        raise InputError(
            f"Cannot serve {service_name} on {host}, port {port}: {os.strerror(error.errno or 0)}. "
            "Use an address of this host, and a port above 1023."
        ) from None


def format_host_port(host: str, port: int) -> str:
    """Return `host:port` for a URL, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if _is_ipv6(host) else f"{host}:{port}"


def _is_ipv6(host: str) -> bool:
    return ":" in host
