"""The [dashboard] section. docs/how-to/dashboard.md explains it."""

from typing import Self

from pydantic import model_validator

from rtdic.config.section import ConfigPath, Port, Server

TOKEN_VARIABLE = "RTDIC_DASHBOARD_TOKEN"
"""The environment variable that holds the access token."""


class Dashboard(Server):
    port: Port = 8350
    control: bool = True
    """If false, the page is read-only."""
    certificate: ConfigPath | None = None
    key: ConfigPath | None = None

    @model_validator(mode="after")
    def _check_tls_files(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("needs both `certificate` and `key` for TLS")
        return self
