"""What a unit test gives a process in place of the supervisor, the system's clock and its peers."""

import itertools

import numpy as np
import zmq

from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.collector import BandResult, MatchArrays
from rtdic.pipeline.messages.parts import Stamp, Trace
from rtdic.sources.interfaces import Frame, FrameSource

TIMEOUT = 20.0  # s
EPOCH = 1.7e9


class ManualClock:
    """Advances only in `sleep`."""

    def __init__(self):
        self.elapsed = 0.0

    def monotonic(self):
        return self.elapsed

    def time(self):
        return EPOCH + self.elapsed

    def sleep(self, seconds):
        self.elapsed += seconds


class ListReporter:
    def __init__(self):
        self.reports = []

    def send(self, report):
        self.reports.append(report)

    def get_reports(self, report_class):
        return [report for report in self.reports if isinstance(report, report_class)]


class SocketFactory:
    """Real sockets on the `inproc` transport, which delivers a message before `send` returns."""

    def __init__(self):
        self._context = zmq.Context()
        self._links = []
        self._endpoints = (f"inproc://test{index}" for index in itertools.count())

    def create_socket(self, socket_type, queue=1000, name=None):
        self._links.append(MessageSocket(self._context, socket_type, queue, name))
        return self._links[-1]

    def create_pair(self, bound_type=zmq.PULL, connected_type=zmq.PUSH):
        """Return a bound socket, and a socket that is connected to it."""
        endpoint = next(self._endpoints)
        bound = self.create_socket(bound_type).bind(endpoint)
        return bound, self.create_socket(connected_type).connect(endpoint)

    def close(self):
        self._context.destroy(linger=0)


def receive_pending(link, message_set):
    """Return the typed messages that wait in `link`."""
    messages = []
    while link.poll():
        messages.append(message_set.decode(link.receive()))
    return messages


def make_band_result(frame, time=0.0, rig=0, band=0, trace=None):
    """Return the result of one point in one view, whose arrays hold the band's index."""
    arrays = MatchArrays(*[np.array([band])] * len(MatchArrays._fields))
    return BandResult(rig, band, Stamp(frame, time), trace or Trace(0.0, 0.0), (arrays,))


class ScriptedSource(FrameSource):
    """A source of files. Each item of `script` is a frame, an exception to raise, or the text of a fault."""

    clock = "frames"
    credit_limit = 2

    def __init__(self, script):
        self.script = list(script)
        self.resume_point = None

    def get_reference_frame(self):
        return self.script[0]

    def start(self, resume_point):
        self.resume_point = resume_point

    def take_frame(self):
        item = self.script.pop(0)
        self.has_ended = not self.script
        if isinstance(item, Exception):
            raise item
        self.fault = item if isinstance(item, str) else None
        return None if self.fault else item


def make_frame(number, **attributes):
    """Return a frame with two views of 6 rows and 4 columns. Each pixel holds its row index plus `number`."""
    image = np.tile(np.arange(number, number + 6, dtype=np.uint8)[:, None], (1, 4))
    return Frame(number, float(number), (image, image + 100), **attributes)
