"""The [stream] section, for the socket that publishes fields."""

from typing import Self

from pydantic import model_validator

from rtdic.config.section import ConfigPath, OneOrMore, Port, Server


class Stream(Server):
    """Keys are given only as file paths, because recordings store the settings."""

    port: Port = 5590
    key: ConfigPath | None = None
    """The server's secret certificate."""
    allowed: OneOrMore[ConfigPath] = []
    """The subscribers' public certificates, or directories that contain them."""

    @model_validator(mode="after")
    def _check_authentication(self) -> Self:
        if self.enabled and not (self.key and self.allowed):
            if not self.is_loopback:
                raise ValueError(
                    f"on {self.host} can be reached from other hosts, so it needs stream.key and "
                    "stream.allowed. `rtdic keys` makes the keys"
                )
            if self.key or self.allowed:
                raise ValueError("needs both key and allowed, or neither")
        return self

    @property
    def endpoint(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host  # an IPv6 address needs brackets
        return f"tcp://{host}:{self.port}"
