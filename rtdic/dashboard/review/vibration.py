"""Computes and caches the spectra and deflection shapes of a recording."""

import threading
from functools import cached_property, lru_cache

from rtdic.analysis.spectra import Spectrum
from rtdic.dashboard.deflection_shapes import DeflectionResult
from rtdic.errors import InputError
from rtdic.monitoring.snapshot_store import Signal
from rtdic.recording.playback import Playback
from rtdic.reports.vibration import SignalHistories, read_histories

_CACHE_SIZE = 8


class RecordedVibration:
    """The first spectrum and each new deflection shape read the whole recording."""

    def __init__(self, playback: Playback) -> None:
        self._playback = playback
        self._lock = threading.Lock()
        self.get_spectrum = lru_cache(_CACHE_SIZE)(self._compute_spectrum)
        self._get_cached_shape = lru_cache(_CACHE_SIZE)(self._fit_shape)

    @cached_property
    def _histories(self) -> SignalHistories:
        return read_histories(self._playback.path, self._playback.run.get("config", {}))

    def _compute_spectrum(self, signal: Signal) -> Spectrum:
        return self._histories.compute_spectrum(signal)

    def _fit_shape(self, frequency: float) -> DeflectionResult:
        try:
            return self._histories.fit_shapes(self._playback.path, [frequency])[0].shape()
        except InputError as error:
            return str(error)

    def get_deflection_shape(self, frequency: float) -> DeflectionResult:
        with self._lock:  # the viewport and the spectrum plot request the same shape concurrently
            return self._get_cached_shape(frequency)
