"""The [opcua] section, for the OPC UA server."""

from typing import Self

from pydantic import model_validator

from rtdic.config.section import ConfigPath, Port, Server


class OpcUa(Server):
    port: Port = 4840
    allow_acknowledge: bool = False
    allow_rezero: bool = False
    secure: bool = False
    """Whether to require encryption and a login even on loopback."""
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None

    @model_validator(mode="after")
    def _check_certificate_has_key(self) -> Self:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("give both `certificate` and `key`, or neither")
        return self

    @property
    def is_encrypted(self) -> bool:
        return self.secure or self.certificate is not None or not self.is_loopback
