"""The frequencies for which browsers request deflection shapes, and the collector's latest shapes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtdic.analysis.modes import DeflectionShape
from rtdic.dashboard.deflection_shapes import DeflectionResult
from rtdic.reports.vibration import encode_shape_topic

_MAX_FREQUENCIES = 3  # for all browsers together
_REQUEST_LIFETIME = 3.0  # s
_RESULT_LIFETIME = 5.0  # s


class _CachedResult(NamedTuple):
    result: DeflectionResult
    receive_time: float


def _align_sign(result: DeflectionResult, previous: DeflectionResult) -> DeflectionResult:
    """The sign of a shape is arbitrary, but its colours must not swap from one update to the next."""
    if isinstance(result, str) or isinstance(previous, str) or previous.sigma.shape != result.sigma.shape:
        return result
    sign = np.copysign(1, np.nansum(previous.deflection * result.deflection))
    return replace(result, deflection=sign * result.deflection)


class DeflectionCache:
    """Its methods run in different threads, so each dict is replaced and never modified."""

    def __init__(self, get_time: Callable[[], float]) -> None:
        self._get_time = get_time
        self._request_times: dict[float, float] = {}
        self._results: dict[float, _CachedResult] = {}

    def _get_active_requests(self) -> dict[float, float]:
        cutoff_time = self._get_time() - _REQUEST_LIFETIME
        return {frequency: time for frequency, time in self._request_times.items() if time > cutoff_time}

    @property
    def topic(self) -> bytes:
        """The subscription that makes the collector fit a shape at each requested frequency."""
        return encode_shape_topic(self._get_active_requests())

    def store_result(self, frequency: float, result: DeflectionShape | str) -> None:
        results = {key: cached for key, cached in self._results.items() if key in self._request_times}
        if frequency in results:
            result = _align_sign(result, results[frequency].result)
        self._results = results | {frequency: _CachedResult(result, self._get_time())}

    def request_shape(self, frequency: float) -> DeflectionResult:
        """Renew the request for `frequency`, and return its latest shape or the reason why there is none."""
        now = self._get_time()
        request_times = self._get_active_requests()
        if frequency not in request_times and len(request_times) >= _MAX_FREQUENCIES:
            return "Other shapes are being gathered…"
        self._request_times = request_times | {frequency: now}
        cached = self._results.get(frequency)
        if cached is None or now >= cached.receive_time + _RESULT_LIFETIME:
            return "Gathering fields…"
        return cached.result
