"""The [mqtt] section, and the settings of MQTT channels."""

import ipaddress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rtdic.config.section import Channel, ConfigPath, HostName, OneOrMore, Port, Section

_PLAIN_PORT = 1883
_TLS_PORT = 8883


def _check_topic(topic: str) -> str:
    if "+" in topic or "#" in topic:
        raise ValueError("must be one topic, without the wildcards + and #")
    if not (0 < len(topic) <= 1000 and topic.isprintable() and topic == topic.strip()):
        raise ValueError("must be 1 to 1,000 printable characters, with no space at either end")
    return topic


def _normalize_prefix(prefix: str) -> str:
    if prefix.startswith("$"):
        raise ValueError("must not start with $, as such topics are reserved for the broker")
    return _check_topic(prefix.rstrip("/"))


class Mqtt(Section):
    enabled: bool = True
    """Whether to publish. Channels use the broker either way."""
    host: Annotated[HostName, AfterValidator(lambda host: host.lower())] = "127.0.0.1"
    port: Port | None = None
    tls: bool | None = None
    ca_file: ConfigPath | None = None
    certificate_file: ConfigPath | None = None
    key_file: ConfigPath | None = None
    prefix: Annotated[str, AfterValidator(_normalize_prefix)] = "rtdic"
    interval: float = Field(default=0.1, ge=0.02)
    """The minimum time between two messages of values, in seconds."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("has a key_file, but no certificate_file")
        if self.tls is False and (self.ca_file or self.certificate_file):
            raise ValueError("has certificates, which tls = false would leave unused")
        return self

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def is_encrypted(self) -> bool:
        """Whether TLS is used. Unless `tls` is set, certificates, port 8883 or a remote broker imply it."""
        if self.tls is not None:
            return self.tls
        return bool(self.ca_file or self.certificate_file or self.port == _TLS_PORT or not self.is_loopback)

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (_TLS_PORT if self.is_encrypted else _PLAIN_PORT)


class MqttChannel(Channel):
    kind: Literal["mqtt"]
    topic: Annotated[str, AfterValidator(_check_topic)]
    key: OneOrMore[str] = []
    """The key path of the value in a JSON payload. If empty, the payload is a number or has a "value"."""
    time_key: OneOrMore[str] = []
    """The key path of the sender's timestamp. If empty, a sample gets its arrival time."""
