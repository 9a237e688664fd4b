"""The maximum-likelihood fit of one resonance to the Fourier transform of a history.

Frequencies and widths are in bins of the whole history.
Numerical factors without a stated origin are empirical.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special
from scipy.optimize import leastsq

from rtdic.analysis.modes import Peak
from rtdic.arrays import Floats

Complexes = NDArray[np.complex128]

GAP_GAIN_SIGMA_DIVISOR = 3
"""The sigma of the correction of an amplitude for gaps is a third of that correction."""
_SIGNIFICANCE_SIGMAS = 3.0
_MIN_LOG_DECAY = 0.2
"""The decay of ln(amplitude) over the history that counts as damping. A tone's level can drift by less."""
_BASE_RANGE_BINS = 30
_RANGE_HALF_WIDTHS = 8
"""A fit uses `_BASE_RANGE_BINS` and this many half widths, on each side of the peak."""
_MAX_RANGE_BINS = 2000
_MAX_RANGE_ITERATIONS = 3
_MIN_DEVIANCE_GAIN = 3.0
"""The increase in twice the log likelihood that is needed to select the model with random excitation."""
_MAX_LOG_EXCITATION = 40
_MIN_HALF_WIDTH = -50
"""A negative half width is a growing oscillation. This limit and the one above prevent overflow."""
_DIFFERENCE_STEP = 1e-4


class Resonance(NamedTuple):
    centre: float
    half_width: float
    amplitude: float
    sigmas: Floats
    """The standard deviations of `centre`, `half_width` and `amplitude`."""
    excitation: float
    """A bin's power from random excitation times its squared distance from the pole, or 0 without any."""
    deviance: float
    """Minus twice the log likelihood, apart from a constant."""

    def explains_maximum(self, peak_bin: float, power: float) -> bool:
        """Return whether a maximum of the spectrum is a part of this resonance."""
        offset = peak_bin - self.centre
        pole_distance = math.hypot(offset, self.half_width)
        return abs(offset) < max(1, 2 * self.half_width) or power * pole_distance**2 < 15 * self.excitation

    def to_peak(self, resolution: float, coverage: float, gap_gain: float) -> Peak:
        """`resolution` is one bin in Hz, and `gap_gain` corrects the amplitude for the gaps."""
        centre_sigma, width_sigma, amplitude_sigma = (self.sigmas / math.sqrt(coverage)).tolist()
        is_resolved = self.half_width > max(
            _SIGNIFICANCE_SIGMAS * width_sigma, _MIN_LOG_DECAY / (2 * math.pi)
        )
        width_bound = max(self.half_width, 0) + _SIGNIFICANCE_SIGMAS * width_sigma
        if self.excitation:  # With random excitation, an underestimated width also has too small a sigma.
            width_bound += 1
        damping_per_bin = 1 / self.centre if is_resolved else math.nan
        gap_sigma = self.amplitude * (gap_gain - 1) / GAP_GAIN_SIGMA_DIVISOR
        return Peak(
            frequency=self.centre * resolution,
            frequency_sigma=centre_sigma * resolution,
            amplitude=self.amplitude * gap_gain,
            amplitude_sigma=math.hypot(amplitude_sigma, gap_sigma),
            damping=self.half_width * damping_per_bin,
            damping_sigma=width_sigma * damping_per_bin,
            damping_bound=width_bound / self.centre,
        )


class _BandModel:
    """A model of the bins from `low_bin` to `high_bin`, in the untapered transform of `values[start_index:]`.

    A steady or decaying sinusoid is exactly one pole, and everything else is a smooth background. Random
    excitation adds variance with the shape of the resonance. One likelihood therefore covers a tone, a free
    decay and ambient vibration.

    The non-linear `parameters` are the centre, the half width and, only with random excitation, the logarithm
    of its power over that of the noise.
    """

    def __init__(
        self, values: Floats, start_index: int, centre: float, low_bin: float, high_bin: float
    ) -> None:
        self._sample_count = len(values)
        self._used_fraction = 1 - start_index / len(values)
        first_bin = max(math.ceil(low_bin * self._used_fraction), 1)
        last_bin = math.floor(high_bin * self._used_fraction)
        self._transform = fft.rfft(values[start_index:])[first_bin : last_bin + 1] * 2 / len(values)
        self.bins = (first_bin + np.arange(len(self._transform))) / self._used_fraction
        # These model the trend and the conjugate pole. Far from 0 Hz they are equivalent to a parabola.
        background_terms = [np.ones(len(self.bins)), 1 / self.bins, 1 / (self.bins + centre)]
        self._background = np.linalg.qr(np.column_stack(background_terms))[0]

    def _compute_pole_response(self, centre: float, half_width: float) -> Complexes:
        radians_per_bin = 2 * np.pi / self._sample_count
        exponent = radians_per_bin * (1j * (centre - self.bins) - np.clip(half_width, _MIN_HALF_WIDTH, 1e4))
        return np.asarray(-radians_per_bin / np.expm1(exponent))

    def _compute_relative_variance(
        self, centre: float, half_width: float, log_excitation: float = -math.inf
    ) -> Floats:
        """Return each bin's variance over that of the noise."""
        # A finite history broadens a resonance by half a bin.
        squared_distance = (self.bins - centre) ** 2 + half_width**2 + 0.25
        line_shape = (2 * centre / (centre + self.bins)) ** 2 / squared_distance
        return np.asarray(1 + math.exp(min(log_excitation, _MAX_LOG_EXCITATION)) * line_shape)

    def _solve_linear_terms(self, parameters: Floats) -> tuple[Complexes, Complexes, Floats]:
        """Return the coefficients of the pole and the background, the weighted residual, and the weights."""
        weights = self._compute_relative_variance(*parameters) ** -0.5
        pole = self._compute_pole_response(*parameters[:2])
        design = np.column_stack([pole, self._background]) * weights[:, None]
        coefficients = np.linalg.lstsq(design, self._transform * weights)[0]
        return coefficients, self._transform * weights - design @ coefficients, weights

    def _compute_residuals(self, parameters: Floats) -> Floats:
        """Return real residuals, scaled so that minimizing their squares maximizes the likelihood."""
        _, residual, weights = self._solve_linear_terms(parameters)
        return np.asarray((residual / math.exp(np.log(weights).mean())).view(float))

    def _optimize_parameters(self, initial: tuple[float, ...]) -> Floats:
        # The tolerance of `leastsq` is relative. Variables that start at 1 make it a tolerance in bins.
        variables = leastsq(
            lambda trial: self._compute_residuals(initial + trial - 1),
            np.ones(len(initial)),
            full_output=True,
            ftol=1e-4,
            maxfev=100,
            factor=1,
            diag=np.ones(len(initial)),
        )[0]
        return np.asarray(initial + variables - 1)

    def _fit_model(self, *initial: float) -> Resonance:
        parameters = self._optimize_parameters(initial)
        centre, half_width = parameters[:2].tolist()
        coefficients, residual, _ = self._solve_linear_terms(parameters)
        freedom = len(residual) - len(coefficients) - len(parameters) / 2
        noise_power = np.vdot(residual, residual).real / freedom
        sigmas = self._compute_pole_sigmas(parameters, coefficients[0], noise_power)
        sigmas = np.hypot(sigmas, 0.2 * half_width**2 / centre)  # The model omits the conjugate pole's width.
        amplitude_sigma = 1.3 * math.sqrt(noise_power / 2)
        deviance = 2 * len(residual) * math.log(np.sum(self._compute_residuals(parameters) ** 2))
        if len(parameters) == 2:
            amplitude = self._compute_sinusoid_amplitude(centre, half_width, coefficients[0])
            return Resonance(centre, half_width, amplitude, np.append(sigmas, amplitude_sigma), 0.0, deviance)

        half_width = abs(half_width)
        band_fraction = np.ptp(np.arctan((self.bins[[0, -1]] - centre) / max(half_width, 0.2))) / np.pi
        signal = self._transform - self._background @ coefficients[1:]
        power = np.sum(np.abs(signal) ** 2 - noise_power) / band_fraction
        amplitude = math.sqrt(max(power, noise_power))
        # A half width near 0 would give sigmas near 0, and the power outside the band is only an estimate.
        sigmas = np.hypot([*sigmas, amplitude_sigma], [0.15, 0.15, amplitude * (1 - band_fraction) / 2])
        excitation = noise_power * math.exp(min(parameters[2], _MAX_LOG_EXCITATION))
        return Resonance(centre, half_width, amplitude, sigmas, excitation, deviance)

    def _compute_pole_sigmas(
        self, parameters: Floats, pole_coefficient: complex, noise_power: float
    ) -> Floats:
        """Return the sigmas of the centre and half width, from the Fisher information of the bins."""
        pole = self._compute_pole_response(*parameters[:2])
        variance = self._compute_relative_variance(*parameters)
        linear_terms = np.column_stack([pole, self._background])
        mean_jacobian = np.column_stack(
            [1j * pole_coefficient * pole**2, -pole_coefficient * pole**2, linear_terms, 1j * linear_terms]
        )
        information = 2 * (mean_jacobian.conj().T / variance @ mean_jacobian).real / noise_power
        if len(parameters) > 2:  # The variances depend on the pole, and on two more unknowns: both powers.
            derivatives = [
                np.log(self._compute_relative_variance(*parameters + step) / variance) / _DIFFERENCE_STEP
                for step in _DIFFERENCE_STEP * np.eye(3)
            ]
            variance_jacobian = np.array([*derivatives, np.ones(len(pole))])
            indices = [0, 1, len(information), len(information) + 1]
            information = np.pad(information, (0, 2))
            information[np.ix_(indices, indices)] += variance_jacobian @ variance_jacobian.T
        scale = np.sqrt(information.diagonal()) + 1e-150
        inverse = np.linalg.inv(information / scale / scale[:, None] + 1e-12 * np.eye(len(scale)))
        return np.asarray(np.sqrt(inverse.diagonal()[:2]) / scale[:2])

    def _compute_sinusoid_amplitude(
        self, centre: float, half_width: float, pole_coefficient: complex
    ) -> float:
        """Return the amplitude of a steady sinusoid that has the same RMS as the pole's sinusoid."""
        exponent = 2 * np.pi * self._used_fraction * (1j * centre - max(half_width, _MIN_HALF_WIDTH))
        initial_amplitude = abs(2 * np.pi * pole_coefficient / np.expm1(exponent))
        return float(initial_amplitude * math.sqrt(special.exprel(2 * exponent.real)))

    def fit_best_model(self, centre: float, half_width: float) -> Resonance:
        """Fit with and without random excitation from an initial guess, and return the more likely result."""
        free_response = self._fit_model(centre, half_width)
        # One maximum of a broad resonance is a poor initial guess, so this guess uses the whole band.
        power = np.abs(self._transform) ** 2
        initial_centre = np.average(self.bins, weights=power**2)
        initial_width = max(half_width, power.sum() / power.max() / 2)
        noise_power = np.quantile(power, 0.2)
        log_excitation = math.log(power.max() * initial_width**2 / noise_power)
        random_response = self._fit_model(initial_centre, initial_width, log_excitation)
        if free_response.deviance - random_response.deviance > _MIN_DEVIANCE_GAIN:
            return random_response
        return free_response

    def find_impact_index(self) -> int:
        """Return the sample at which a free decay starts after a period at rest, or 0 if there is none."""
        envelope_size = 4 * len(self.bins)
        taper = np.hanning(len(self.bins) + 2)[1:-1]
        envelope = np.abs(fft.ifft(self._transform * taper, envelope_size))
        rise_index = int(np.argmax(envelope > envelope.max() / 2))
        peak_index = rise_index + int(envelope[rise_index : rise_index + 12].argmax())
        before_rise = envelope[8 : max(rise_index - 8, 0)]
        is_highest = envelope[peak_index] > 0.9 * envelope.max()
        was_at_rest = np.sum(before_rise**2) <= len(before_rise) * envelope[peak_index] ** 2 / 40
        if is_highest and was_at_rest and peak_index < 0.7 * envelope_size:
            return peak_index * self._sample_count // envelope_size
        return 0


def _refit_after_impact(
    values: Floats, model: _BandModel, fit: Resonance, half_width: float, band: tuple[float, float]
) -> Resonance:
    """Return the fit of a free decay if one starts within the history, and otherwise `fit`.

    In the transform of the whole history, such a decay resembles random excitation.
    """
    impact_index = model.find_impact_index()
    if impact_index == 0:
        return fit
    decay_model = _BandModel(values, impact_index, fit.centre, *band)
    if len(decay_model.bins) <= 8:
        return fit
    decay = decay_model.fit_best_model(fit.centre, half_width)
    if decay.excitation or not band[0] < decay.centre < band[1]:
        return fit
    # The amplitude remains that of the whole history, which includes the first cycles.
    return decay._replace(amplitude=fit.amplitude, sigmas=np.append(decay.sigmas[:2], fit.sigmas[2]))


def fit_resonance(
    values: Floats, peak_bin: int, peak_width: int, bin_limits: tuple[float, float]
) -> Resonance | None:
    """Fit a resonance near `peak_bin` to uniformly sampled `values`. Return None if none fits.

    `bin_limits` excludes the bins that belong to other peaks.
    """
    centre = peak_bin + 0.1
    half_width = 0.3 * peak_width
    range_bins = 0.0
    for _ in range(_MAX_RANGE_ITERATIONS):
        required_bins = min(_BASE_RANGE_BINS + _RANGE_HALF_WIDTHS * half_width, _MAX_RANGE_BINS)
        if required_bins < 1.3 * range_bins:
            break
        range_bins = required_bins
        low_bin = min(max(centre - range_bins, bin_limits[0], centre / 3), peak_bin - 4)
        high_bin = max(min(centre + range_bins, bin_limits[1]), peak_bin + 4)
        model = _BandModel(values, 0, centre, low_bin, high_bin)
        fit = model.fit_best_model(centre, half_width)
        if not model.bins[0] < fit.centre < model.bins[-1] - 1:
            return None
        centre = fit.centre
        half_width = max(fit.half_width, 0.1)
    if fit.excitation:
        fit = _refit_after_impact(values, model, fit, half_width, (low_bin, high_bin))
    return fit if fit.half_width < fit.centre / 2 and fit.sigmas[0] < range_bins / 4 else None
