"""The exceptions that rtdic raises deliberately. Their messages are shown to the user."""


class RtdicError(Exception):
    """An operation or a run cannot continue. The message names the cause."""


class OutageError(RtdicError):
    """A device or server is unavailable. The condition may be temporary, so the caller can retry."""


class InputError(RtdicError, ValueError):
    """An image, file, setting or argument is invalid."""


class DamageError(InputError):
    """Part of a recording is damaged or missing. It is raised after all intact data has been read."""


class PortInUseError(InputError):
    """A server cannot bind to the TCP `port`, because another socket is bound to it."""

    def __init__(self, port: int) -> None:
        super().__init__(f"Port {port} is already in use. Is rtdic already running?")


class CalibrationError(InputError):
    """The calibration cannot be read, or does not match the images."""
