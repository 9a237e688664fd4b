"""The [metrics] section, for the Prometheus endpoint."""

from rtdic.config.section import Port, Server


class Metrics(Server):
    port: Port = 9464
