"""Quality checks of a fit: errors that reject it, and warnings."""

import numpy as np

from rtdic.calibration.fit import Fit
from rtdic.calibration.lens_terms import has_invalid_corners
from rtdic.calibration.outliers import compute_median_rms
from rtdic.errors import CalibrationError

# All limits are empirical.
_MIN_TILT_RANGE = 10.0  # degrees, between the two poses that differ most
_MIN_BASELINE = 0.002  # as a fraction of the distance to the target
_MAX_RMS = 1.0  # px, for images up to _REFERENCE_WIDTH wide, and in proportion for wider ones
_REFERENCE_WIDTH = 3000  # px
_MAX_PITCH_ANISOTROPY = 0.05
_MAX_UNCERTAINTIES = {"focal length": 0.01, "principal point": 0.01, "baseline": 0.005}
"""Relative standard deviations. The first two are fractions of the focal length."""
_WARNING_FRACTION = 0.4  # of the limits on uncertainty and RMS
_WARNING_PITCH_ANISOTROPY = 0.002
_WARNING_COVERAGE = 0.5
_MORE_POSES_HINT = "Add poses that fill the view, tilted by about 25 degrees to each side, up and down."


def _compute_uncertainties(fit: Fit) -> dict[str, float]:
    lenses = [fit.get_lens_estimates(camera) for camera in fit.camera_indices]
    uncertainties = {
        name: max(lens[term].deviation / lens["fx"].value for lens in lenses for term in terms)
        for name, terms in (("focal length", ("fx", "fy")), ("principal point", ("cx", "cy")))
    }
    if fit.is_stereo:
        baseline = fit.compute_rig_estimates()["baseline"]
        uncertainties["baseline"] = baseline.deviation / baseline.value
    return uncertainties


def _describe_excess_uncertainty(fit: Fit, limit_fraction: float) -> str | None:
    """Describe the first uncertainty that is NaN or above `limit_fraction` of its limit, if there is one."""
    for name, uncertainty in _compute_uncertainties(fit).items():
        if not uncertainty <= limit_fraction * _MAX_UNCERTAINTIES[name]:
            unit = " of the focal length" if name == "principal point" else ""
            return (
                f"These views fix the {name} only to {uncertainty:.2%}{unit}, and it should be within "
                f"{_WARNING_FRACTION * _MAX_UNCERTAINTIES[name]:.1%}. {_MORE_POSES_HINT}"
            )
    return None


def _compute_rms_limit(fit: Fit) -> float:
    return _MAX_RMS * max(max(fit.image_size) / _REFERENCE_WIDTH, 1)


def check_fit(fit: Fit) -> None:
    """Raise CalibrationError, with advice, if `fit` is not reliable."""
    if fit.is_stereo:
        baseline = fit.compute_rig_estimates()["baseline"].value
        if baseline < _MIN_BASELINE * np.median(fit.distances):
            raise CalibrationError(
                f"The baseline is only {baseline:.2g} mm. Are these one camera's images, twice?"
            )
        within, between = compute_median_rms(fit.model, fit.residuals)
        if between > max(2 * within, 0.25 * _compute_rms_limit(fit)):
            raise CalibrationError(
                f"The cameras disagree by {2 * between:.2f} px in most pairs, though each alone fits to "
                f"{within:.2f} px. Trigger both at once, or rest the target on a stand, and check that "
                "neither camera moved."
            )
    if not fit.rms <= _compute_rms_limit(fit):
        raise CalibrationError(
            f"The points miss the best model by {fit.rms:.2f} px RMS. Check that the target is stiff and "
            "sharp, that no lens was touched or refocused itself, and that the images were not warped."
        )
    normals = fit.model.poses[:, :3, 2]
    tilt_range = np.degrees(np.arccos(min((normals @ normals.T).min(), 1)))
    if tilt_range < _MIN_TILT_RANGE:
        raise CalibrationError(
            f"The target's tilt varies by only {tilt_range:.0f} degrees, and at least {_MIN_TILT_RANGE:.0f} "
            f"are needed. {_MORE_POSES_HINT}"
        )
    if message := _describe_excess_uncertainty(fit, 1):
        raise CalibrationError(message)
    if fit.pitch_anisotropy > _MAX_PITCH_ANISOTROPY:
        raise CalibrationError(
            f"The target's pitch is {fit.pitch_anisotropy:.0%} longer one way than the other. "
            "Use a square grid."
        )


def list_warnings(fit: Fit) -> list[str]:
    """The warnings for a fit that passed `check_fit`."""
    messages = []
    if message := _describe_excess_uncertainty(fit, _WARNING_FRACTION):
        messages.append(message)
    if fit.rms > _WARNING_FRACTION * _compute_rms_limit(fit):
        messages.append(f"An RMS of {fit.rms:.2f} px is high. Use a stiff target, and check the focus.")
    if fit.pitch_anisotropy > _WARNING_PITCH_ANISOTROPY:
        messages.append(
            f"The target's pitch is {fit.pitch_anisotropy:.2%} longer one way than the other. The fit "
            "corrects this, but lengths are right only if --board gives the mean pitch. Measure the target."
        )
    if len(fit.grid.rings) and len(fit.grid.points) < fit.board.columns * fit.board.rows:
        messages.append(
            f"Only {max(fit.grid.columns, fit.grid.rows)} x {min(fit.grid.columns, fit.grid.rows)} dots "
            f"were detected. Check that the target is {fit.board}, as its pitch sets the scale."
        )
    for camera, lens in enumerate(fit.model.lenses):
        coverage = fit.compute_coverage(camera)
        if coverage < _WARNING_COVERAGE:
            messages.append(
                f"The target covered only {coverage:.0%} of camera {camera + 1}'s image. "
                "Measure within that part, or add poses at the edges."
            )
        if has_invalid_corners(lens, fit.image_size):
            messages.append(
                f"Camera {camera + 1}'s lens model is not valid at the image's corners. Add poses there."
            )
    return messages
