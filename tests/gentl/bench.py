"""A test bench of two simulated cameras: builds producer.c, and controls it through a shared state file."""

import subprocess
import time
from pathlib import Path

import numpy as np

from tests.gentl.genicam_xml import build_camera_xml, build_module_xml, get_pixel_format_code

# The outcomes of a trigger, as in producer.c.
DELIVERED, LOST, IGNORED, INCOMPLETE, LATE, TRUNCATED = range(6)
OUTCOME_COUNT = 1024
# What a camera's trigger input is connected to, as in producer.c.
UNCONNECTED, GENERATOR, LEADER_OUTPUT = range(3)
SERIALS = "L100", "R200"


def _make_fields(dtype, names):
    return [(name, dtype) for name in names.split()]


# These two types mirror the structs Camera and Bench of producer.c, which describes the fields.
_CAMERA_STATE = np.dtype(
    _make_fields("i8", "width height offset_x offset_y pixel_format payload_size acquiring")
    + _make_fields("i8", "trigger_selector trigger_mode burst_trigger_mode trigger_source trigger_software")
    + _make_fields("i8", "latch latched_ticks tick_rate ptp_enabled ptp_status line_source gamma")
    + _make_fields("f8", "exposure_us gain frame_rate")
    + _make_fields("i8", "unplugged in_use trigger_input first_id last_id timestamps_in_ns")
    + _make_fields("i8", "trigger_count incomplete_count")
    + _make_fields("f8", "clock_offset drift latency exposure_delay")
    + [("outcomes", "u1", OUTCOME_COUNT)]
)
BENCH_STATE = np.dtype(
    _make_fields("f8", "start_time period late_delay")
    + _make_fields("i8", "width height padding frame_bytes scene_count triggered_scene")
    + [("cameras", _CAMERA_STATE, 2)]
)


def build_producer(directory):
    """Compile the producer into `directory`, and return the path of the .cti file."""
    library = Path(directory, "bench.cti")
    source = Path(__file__).with_name("producer.c")
    subprocess.run(["cc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


class CameraBench:
    """Two simulated cameras, whose clocks and first frame ids differ.

    `frames` has the shape (scene_count, 2, ...), and holds the bytes that the cameras send. A trigger
    generator runs at `frame_rate` (Hz), and its trigger n exposes scene n modulo scene_count. Features whose
    names start with one of `omitted_features` are left out. The producer reads `directory` from the
    environment variable RTDIC_TEST_BENCH.
    """

    def __init__(
        self,
        directory,
        frames,
        frame_rate,
        size=None,
        pixel_format="Mono8",
        padding=0,
        omitted_features=(),
        use_legacy_names=False,
    ):
        directory = Path(directory)
        frames = np.asarray(frames, np.uint8)
        width, height = size or (frames.shape[3], frames.shape[2])
        addresses = {name: field[1] for name, field in _CAMERA_STATE.fields.items()}
        self._xml_path = directory / "camera.xml"
        self._xml_path.write_text(
            build_camera_xml(addresses, width, height, pixel_format, omitted_features, use_legacy_names)
        )
        (directory / "module.xml").write_text(build_module_xml())
        (directory / "bench").write_bytes(bytes(BENCH_STATE.itemsize) + frames.tobytes())
        self.state = np.memmap(directory / "bench", BENCH_STATE, shape=1).view(np.recarray)[0]
        self.cameras = self.state.cameras.view(np.recarray)
        self.state.start_time = time.monotonic()
        self._start_utc = self.state.start_time + time.time() - time.monotonic()
        self.state.period = 1 / frame_rate
        self.state.width, self.state.height = width, height
        self.state.padding = padding
        self.state.frame_bytes = frames[0, 0].size
        self.state.scene_count = len(frames)
        self.cameras.pixel_format = get_pixel_format_code(pixel_format)
        self.cameras.tick_rate = 10**9
        self.cameras.trigger_input = GENERATOR
        self.cameras.first_id = 1, 517
        self.cameras.clock_offset = 1234.5, 1.7e9
        self.cameras.latency = 0.002
        for camera in self.cameras:
            self.power_up(camera)

    def replace_xml(self, old, new):
        """Edit the cameras' XML. This has an effect only before they are opened."""
        text = self._xml_path.read_text()
        assert old in text
        self._xml_path.write_text(text.replace(old, new))

    def add_features(self, *features):
        self.replace_xml("</RegisterDescription>", "".join(features) + "</RegisterDescription>")

    def add_feature_element(self, feature_name, element):
        """Insert an XML element, such as pIsLocked, into a feature."""
        self.replace_xml(f' Name="{feature_name}">', f' Name="{feature_name}">{element}')

    def power_up(self, camera):
        """Connect `camera`, and reset its registers to their defaults."""
        camera.width, camera.height = self.state.width, self.state.height
        camera.offset_x = camera.offset_y = 0
        camera.exposure_us = 96
        camera.frame_rate = 10
        camera.trigger_mode = camera.trigger_source = camera.acquiring = 0
        camera.unplugged = 0

    def get_trigger_index(self, utc_time):
        """Return the fractional index of the generator's trigger at `utc_time`."""
        return (utc_time - self._start_utc) / self.state.period
