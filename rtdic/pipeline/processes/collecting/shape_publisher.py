"""Fits deflection shapes at the frequencies that the dashboard subscribes to.

The collector fits them from every field. The dashboard gets only some of the fields, which would alias.
"""

import math

import numpy as np

from rtdic.analysis.modes import DeflectionShape, ShapeFit
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.messaging.messages import Values
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.pictures import ModeShape
from rtdic.pipeline.processes.timing import Clock
from rtdic.reports.vibration import decode_shape_topic

_SEND_INTERVAL = 0.5  # s
# A new fit starts when the newest fit is longer than both of these.
_FIT_CYCLE_COUNT = 20
_MIN_FIT_DURATION = 5.0  # s
_UNSUBSCRIBE_ALL = b"\0"  # an XPUB socket receives this when the last browser has left


def _to_values(shape: DeflectionShape) -> Values:
    """Return `shape` with the keys that the dashboard reads."""
    return {
        "frequency": shape.frequency,
        "start": shape.start,
        "duration": shape.duration,
        "amplitude": shape.amplitude,
        "phase": shape.phase,
        "sigma": shape.sigma,
        "deflection": shape.deflection,
    }


class ShapePublisher:
    def __init__(self, link: MessageSocket, removes_rigid_motion: bool, clock: Clock) -> None:
        """`link` is an XPUB socket.

        Fits continue across a re-zero, unless `removes_rigid_motion`: the body's axes then change.
        """
        self._link = link
        self._removes_rigid_motion = removes_rigid_motion
        self._clock = clock
        self._fits: dict[float, list[ShapeFit]] = {}
        """By frequency, two fits that overlap by half, so that the older is neither short nor very old."""
        self._last_send_time = -math.inf
        self._last_field_time = -math.inf
        self._zero_frame = 0
        self._sent_count = 0

    def add_field(self, time: float, zero_frame: int, field: Field) -> None:
        have_axes_changed = self._removes_rigid_motion and zero_frame != self._zero_frame
        if have_axes_changed or time < self._last_field_time:
            self._fits = {frequency: [] for frequency in self._fits}
        self._last_field_time = time
        self._zero_frame = zero_frame
        self._read_subscriptions()
        for frequency, fits in self._fits.items():
            if not fits or fits[-1].duration > max(_FIT_CYCLE_COUNT / frequency, _MIN_FIT_DURATION):
                del fits[:-1]
                fits.append(ShapeFit(frequency))
            for fit in fits:
                # The deformed position does not depend on the zero.
                fit.add(time, np.add(field.position, field.displacement, dtype=np.float64))
        if self._fits and self._clock.monotonic() > self._last_send_time + _SEND_INTERVAL:
            self._send_next_shape()

    def _read_subscriptions(self) -> None:
        """Each subscription replaces the previous one."""
        while self._link.poll():
            subscription = self._link.socket.recv()
            if subscription[0]:
                frequencies = decode_shape_topic(subscription[1:])
                self._fits = {frequency: self._fits.get(frequency, []) for frequency in frequencies}
            elif subscription == _UNSUBSCRIBE_ALL:
                self._fits = {}

    def _send_next_shape(self) -> None:
        """Send one shape at a time, in rotation, because the socket's queue is short."""
        self._last_send_time = self._clock.monotonic()
        self._sent_count += 1
        frequency = list(self._fits)[self._sent_count % len(self._fits)]
        try:
            values = _to_values(self._fits[frequency][0].shape())
        except InputError as error:
            values = {"frequency": frequency, "problem": str(error)}
        self._link.send(ModeShape(values).encode())
