"""Loads GenTL producers, and lists and opens their cameras."""

import ctypes
import logging
import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genicam import gentl
from harvesters.core import Harvester, ParameterKey, ParameterSet

from rtdic.errors import InputError
from rtdic.sources.cameras.nodes import DEVICE_ERRORS, describe_device_error

log = logging.getLogger(__name__)

_SEARCH_PATH_VARIABLE = "GENICAM_GENTL64_PATH"
INSTALL_HINT = (
    "Install the GenTL producer, a .cti file, that comes with your cameras' SDK (such as Basler pylon, "
    "Allied Vision Vimba X, Teledyne Spinnaker or IDS peak). "
    f"Its installer sets {_SEARCH_PATH_VARIABLE} for new shells."
)
# GenTL's DEVICE_ACCESS_STATUS values READONLY, NOACCESS, BUSY, OPEN_READWRITE and OPEN_READONLY.
_UNAVAILABLE_ACCESS_STATUSES = range(2, 7)


@dataclass(frozen=True)
class DeviceInfo:
    """A camera that a producer has discovered."""

    serial: str
    vendor: str
    model: str
    name: str
    """The user-defined name, or an empty string."""
    transport: str
    available: bool
    """False if another program has opened the camera, or if it is on another subnet."""
    producer: str
    """The path of the producer's .cti file, or an empty string if the producer does not report it."""


def _find_producer_files(locations: Sequence[Path]) -> list[Path]:
    """Expand files and directories. If `locations` is empty, use the environment's GenTL search path."""
    for location in locations:
        if not location.exists():
            raise InputError(f"The GenTL producer {location} does not exist.")
    if not locations:
        search_path = os.environ.get(_SEARCH_PATH_VARIABLE, "")
        locations = [Path(entry) for entry in search_path.split(os.pathsep) if entry]
    paths = []
    for location in locations:
        paths += [location] if location.is_file() else sorted(location.glob("*.[cC][tT][iI]"))
    return list(dict.fromkeys(path.resolve() for path in paths))


class ProducerSet:
    """The loaded GenTL producers. A process can have only one instance open at a time."""

    def __init__(self, locations: Sequence[Path]) -> None:
        paths = _find_producer_files(locations)
        self.paths = [path for path in paths if _try_load_producer(path, is_required=bool(locations))]
        silent_logger = logging.Logger("harvesters", logging.CRITICAL)  # it logs a traceback for each error
        self._harvester = Harvester(logger=silent_logger)
        for path in self.paths:
            self._harvester.add_file(str(path))

    def list_devices(self) -> list[DeviceInfo]:
        """Discover the cameras. This closes every camera that is open."""
        hint = "Select the producer of your cameras with source.producers, or with --cti."
        try:
            self._harvester.update()
        except DEVICE_ERRORS as error:
            raise InputError(f"A GenTL producer failed ({describe_device_error(error)}). {hint}") from None
        if not self._harvester.has_revised_device_info_list:  # harvesters stops at the first failing producer
            log.warning(f"A GenTL producer failed, so some cameras may not be found. {hint}")
        return [_convert_device_info(device) for device in self._harvester.device_info_list]

    def open_device(self, index: int) -> Any:
        """Return a non-blocking `ImageAcquirer` for camera `index` of the last `list_devices` result."""
        parameters = ParameterSet(
            {
                ParameterKey.TIMEOUT_PERIOD_ON_UPDATE_EVENT_DATA_CALL: 0,
                ParameterKey.ENABLE_AUTO_CHUNK_DATA_UPDATE: False,
            }
        )
        sigint_handler = signal.getsignal(signal.SIGINT)  # harvesters replaces it with its own
        try:
            return self._harvester.create(index, config=parameters)
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, sigint_handler)

    def close(self) -> None:
        self._harvester.reset()


def _try_load_producer(path: Path, is_required: bool) -> bool:
    """Return whether `path` is a GenTL library. harvesters would skip any other file without a message."""
    try:
        ctypes.CDLL(str(path)).GCInitLib  # noqa: B018
    except (OSError, AttributeError) as error:
        cause = str(error).removeprefix(f"{path}: ")
        message = f"{path} cannot be loaded as a GenTL producer ({cause})."
        if is_required:
            raise InputError(message) from None
        log.warning(message)
        return False
    return True


def _convert_device_info(device: Any) -> DeviceInfo:
    properties = device.property_dict
    try:
        producer_path = device.parent.parent.parent.path_name  # device, interface, system, producer
    except gentl.GenericException:
        producer_path = ""
    return DeviceInfo(
        serial=properties["serial_number"] or properties["id_"],
        vendor=properties["vendor"] or "",
        model=properties["model"] or "",
        name=properties["user_defined_name"] or "",
        transport=properties["tl_type"] or "",
        available=properties["access_status"] not in _UNAVAILABLE_ACCESS_STATUSES,
        producer=producer_path,
    )
