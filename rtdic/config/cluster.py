"""The [cluster] section, for a run on several hosts. docs/how-to/cluster.md explains it."""

import ipaddress
from typing import Annotated

from pydantic import AfterValidator, Field

from rtdic.config.section import Integer, Port, Section


def _normalize_ipv4_address(address: str) -> str:
    try:
        parsed = ipaddress.IPv4Address(address)
    except ValueError:
        parsed = None
    if parsed is None or parsed.is_unspecified:
        raise ValueError("must be the IPv4 address by which Ray knows that host")
    return str(parsed)


ClusterHost = Annotated[str, AfterValidator(_normalize_ipv4_address)]


class Cluster(Section):
    host: ClusterHost
    """The address of the host that runs the supervisor."""
    head_port: Port = 6379
    cameras: ClusterHost | None = None
    port: Integer = Field(default=5600, ge=1, le=65_000)
