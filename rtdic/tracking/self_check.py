"""The stereo self-check: detection and correction of a camera's rotation, from the epipolar error.

Motion of the specimen keeps matches on their epipolar lines, and rotation of a camera does not. The epipolar
error shows the cameras' relative pitch and roll, but not which camera moved. That is observable only in a
pose jump, as a displacement in one camera's image that the other's lacks. Yaw hardly changes the epipolar
error, and a jump in yaw resembles a jump in depth, so yaw is never corrected here.
"""

import math
from collections import deque
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from rtdic.arrays import Booleans, Floats
from rtdic.correlation.layout import Layout
from rtdic.geometry.stereo import Calibration
from rtdic.tracking.motion_compensation import (
    compose_rotation,
    compute_overlap_factor,
    compute_rotation_jacobian,
    sample_indices,
)

# All thresholds and factors in this module are empirical.
_MAX_JUMP = 0.03  # px RMS of epipolar error, since the last frame
_MAX_DRIFT = 0.25  # px RMS of epipolar error, since the reference
_TOLERANCE_PER_PIXEL = 0.01  # per px of travel, over which an imperfect calibration's error changes
_MAX_SAMPLE_SIZE = 400
_MIN_POINTS = 6  # that must be valid for a check
_MIN_VALID_FRACTION = 0.3  # of the sample, likewise
_MAX_PREDICTION_FRAMES = 10  # across which motion can be extrapolated
_MAX_UNEXPLAINED_FRACTION = 0.1  # of a pose jump
_JITTER_SIGMAS = 5
_NOISE_SIGMAS = 6
_JITTER_DECAY = 0.98  # the weight of the previous value in the running mean square
_JITTER_GAIN = 0.02  # the weight of the new frame, likewise
_MAX_JITTER_INCREASE = 2 * _MAX_JUMP  # px RMS by which a frame's contribution may exceed the jitter
_MIN_SINGULAR_VALUE_RATIO = 1e-3  # below this, the valid points do not constrain a rotation axis
_MAX_X_DISPARITY = 0.05  # px of unexplained disparity, before the allowances for the jump and the prediction
_DEFAULT_X_PREDICTION_ERROR = 0.1  # px in each camera, assumed if the last prediction cannot be checked
_PREDICTION_ERROR_FACTOR = 3  # converts the last prediction's error to an allowance for this one
_MAX_CREDITED_PREDICTION_ERROR = 0.1  # as a fraction of a pose jump; more gives no larger allowance
_MAX_PREDICTION_ERROR = 0.2  # as a fraction of a pose jump; with more, the camera is not identified
_CORRECTION_ITERATIONS = 3
_ROTATION_AXIS_COUNT = 3  # the degrees of freedom of a rotation
_BASELINE_LENGTH = 3  # observations: two for a prediction, and one to check the previous prediction
_ANGLE_STEP = 1e-6  # rad, for finite differences
_PITCH_ROLL = [0, 2]
_REMEDY = (
    "Restore its pose, or calibrate again and take a new zero. "
    "With fixed regions, rtdic can compensate any rotation."
)


def rotate_cameras(calibration: Calibration, rotations: Sequence[Floats]) -> Calibration:
    """Return the calibration of rotated cameras. Each rotation maps a camera's rays to its original rays."""
    first, second = rotations
    rig = copy(calibration)  # unlike `replace`, this does not validate the calibration again
    vars(rig).update(rotation=second.T @ rig.rotation @ first, translation=second.T @ rig.translation)
    return rig


class _Observation(NamedTuple):
    time: float
    pixels: Floats
    """(2, S, 2): the positions in px of the S sampled points in each camera."""
    epipolar_change: Floats
    """(S,): the change in each match's epipolar error since the reference, in px."""


def _compute_rms(values: Floats) -> float:
    return math.sqrt(np.square(values).sum() / len(values))


class StereoSelfCheck:
    """Checks each frame of a stereo rig for camera rotation, on a sample of the `usable` points."""

    def __init__(self, calibration: Calibration, layouts: Sequence[Layout], usable: Booleans) -> None:
        self._calibration = calibration
        sample = sample_indices(usable, _MAX_SAMPLE_SIZE)
        self._sample = sample
        pixels = np.array([layout.points[sample] for layout in layouts])
        self._reference = _Observation(0.0, pixels, np.zeros(len(sample)))
        self._reference_error = calibration.triangulate(*pixels).epipolar
        self._rotation_jacobians = [
            compute_rotation_jacobian(calibration.camera1, pixels[0]),
            compute_rotation_jacobian(calibration.camera2, pixels[1]),
        ]
        self._epipolar_jacobians = [self._compute_epipolar_jacobian(view) for view in (0, 1)]
        self._rotation_basis = (
            np.linalg.qr(self._epipolar_jacobians[1])[0] if len(sample) >= _MIN_POINTS else None
        )
        self._overlap_factor = compute_overlap_factor(layouts[0], sample) if len(sample) else 1.0
        self._baseline: deque[_Observation] = deque(
            [self._reference._replace(pixels=pixels.copy())], maxlen=_BASELINE_LENGTH
        )
        """The latest observations that had no uncorrected pose jump."""
        self._frames_since_baseline = 0
        """The number of frames since the last observation in `_baseline`."""
        self._jitter = 0.0
        """The running RMS of the change in epipolar error between frames, in px."""
        self._recovery_limit: float | None = None
        """The px RMS to which an uncorrected pose jump must return. None if there is no such jump."""
        self.rotations: list[Floats] = [np.eye(3), np.eye(3)]
        self.added_variances = [0.0, 0.0]
        """For each camera, the variance in px squared that pose jumps have added."""
        self.problem: str | None = None
        self.corrections: list[str] = []

    def _compute_epipolar_jacobian(self, view: int) -> Floats:
        """Return (S, 3): the epipolar error in px per radian of rotation of camera `view`."""
        columns = []
        for axis in range(3):
            pixels = self._reference.pixels.copy()
            pixels[view] += _ANGLE_STEP * self._rotation_jacobians[view][:, :, axis]
            columns.append(
                (self._calibration.triangulate(*pixels).epipolar - self._reference_error) / _ANGLE_STEP
            )
        return np.nan_to_num(np.column_stack(columns))

    def check_frame(
        self, time: float, pixels: Sequence[Floats], epipolar_change: Floats, is_compensated: bool
    ) -> bool:
        """Check one frame, set `problem`, and return whether `rotations` have changed.

        `pixels` are each camera's (N, 2) positions, and `epipolar_change` (N,) is in px since the reference.
        If `is_compensated`, fixed regions determine the pose, and `rotations` never change.
        """
        sample = self._sample
        epipolar_change = epipolar_change[sample]
        self._frames_since_baseline += 1
        is_valid = ~np.isnan(epipolar_change)
        if self._rotation_basis is None or np.count_nonzero(is_valid) < max(
            _MIN_POINTS, _MIN_VALID_FRACTION * len(sample)
        ):
            return False
        current = _Observation(
            time, np.array([view_pixels[sample] for view_pixels in pixels]), epipolar_change
        )
        is_corrected = False
        if not is_compensated and self._baseline:
            jump_rms, limit = self._measure_rotation(
                self._baseline[-1], current, _MAX_JUMP + _JITTER_SIGMAS * self._jitter
            )
            if jump_rms > (self._recovery_limit or limit):
                resolved = self._resolve_pose_jump(current, jump_rms, limit)
                if resolved is None:
                    return False
                is_corrected = resolved is not current
                current = resolved
            else:
                clipped_rms = min(jump_rms, _MAX_JITTER_INCREASE + self._jitter)
                self._jitter = math.sqrt(_JITTER_DECAY * self._jitter**2 + _JITTER_GAIN * clipped_rms**2)
        self._recovery_limit = None
        self._frames_since_baseline = 0
        jump_rms, limit = self._measure_rotation(self._reference, current, _MAX_DRIFT)
        self.problem = None
        if jump_rms > limit:
            remedy = _REMEDY
            if is_compensated:
                remedy = "Check that it has not shifted, and that the fixed regions are at rest."
            self.problem = f"A camera has moved, and the images do not show which. {remedy}"
        if self._baseline and time <= self._baseline[-1].time:
            self._baseline.pop()
        self._baseline.append(current)
        return is_corrected

    def _measure_rotation(
        self, earlier: _Observation, current: _Observation, min_limit: float
    ) -> tuple[float, float]:
        """Return the px RMS of the epipolar change that a rotation explains, and its detection limit."""
        assert self._rotation_basis is not None
        change = current.epipolar_change - earlier.epipolar_change
        is_valid = ~np.isnan(change)
        count = np.count_nonzero(is_valid)
        if count < _MIN_POINTS:
            return 0.0, min_limit
        basis = self._rotation_basis
        if count < len(is_valid):
            basis = basis[is_valid]
            change = change[is_valid]
        total_rms = _compute_rms(change)
        if total_rms < min_limit and self._recovery_limit is None:
            explained_fraction = min(_ROTATION_AXIS_COUNT * self._overlap_factor / count, 1)
            return total_rms * math.sqrt(explained_fraction), min_limit
        explained = basis @ np.linalg.lstsq(basis, change, _MIN_SINGULAR_VALUE_RATIO)[0]
        noise = _compute_rms(change - explained) * math.sqrt(
            _ROTATION_AXIS_COUNT * self._overlap_factor / (count - _ROTATION_AXIS_COUNT)
        )
        first, second = (current.pixels - earlier.pixels)[:, is_valid]
        travel = np.mean(np.abs(first) + np.abs(second - first)) * 2
        return _compute_rms(explained), min_limit + _NOISE_SIGMAS * noise + _TOLERANCE_PER_PIXEL * travel

    @staticmethod
    def _predict_pixels(baseline: Sequence[_Observation], time: float) -> Floats:
        """Extrapolate the (2, S, 2) positions to `time`, at constant velocity if that is known."""
        last = baseline[-1]
        if len(baseline) < 2:
            return last.pixels
        frames_ahead = (time - last.time) / (last.time - baseline[-2].time)
        if frames_ahead > _MAX_PREDICTION_FRAMES:
            return last.pixels
        return np.asarray(last.pixels + frames_ahead * np.nan_to_num(last.pixels - baseline[-2].pixels))

    def _resolve_pose_jump(self, current: _Observation, jump_rms: float, limit: float) -> _Observation | None:
        """Return the observation after the jump is corrected or accepted, or None if it is a fault."""
        baseline = list(self._baseline)
        frame_interval = baseline[-1].time - baseline[-2].time if len(baseline) > 1 else math.inf
        is_baseline_stale = (
            max(self._frames_since_baseline, (current.time - baseline[-1].time) / frame_interval)
            > _MAX_PREDICTION_FRAMES
        )
        if is_baseline_stale and self._recovery_limit is not None:
            # Specimen motion may now resemble camera motion.
            return None
        is_small = jump_rms < _MAX_DRIFT
        if is_baseline_stale and is_small:
            return current

        is_valid = ~np.isnan(current.epipolar_change - baseline[-1].epipolar_change)
        change = (current.epipolar_change - baseline[-1].epipolar_change)[is_valid]
        expected_jumps = [
            rotation_jacobian[is_valid][:, :, _PITCH_ROLL]
            @ np.linalg.lstsq(epipolar_jacobian[is_valid][:, _PITCH_ROLL], change)[0]
            for rotation_jacobian, epipolar_jacobian in zip(
                self._rotation_jacobians, self._epipolar_jacobians, strict=True
            )
        ]

        def decompose_jumps(jumps: Floats) -> Floats:
            """Return (4,): each camera's fraction of the pose jump, then each one's jump in x in px."""
            fractions = [
                np.sum(jump * expected) / np.sum(expected**2)
                for jump, expected in zip(jumps, expected_jumps, strict=True)
            ]
            return np.array([*fractions, *jumps[:, :, 0].mean(axis=1)])

        components = decompose_jumps(
            (current.pixels - self._predict_pixels(baseline, current.time))[:, is_valid]
        )
        prediction_error = np.array([0, 0, _DEFAULT_X_PREDICTION_ERROR, -_DEFAULT_X_PREDICTION_ERROR])
        if len(baseline) == _BASELINE_LENGTH:
            prediction_error = decompose_jumps(
                np.nan_to_num(baseline[-1].pixels - self._predict_pixels(baseline[:-1], baseline[-1].time))[
                    :, is_valid
                ]
            )
        view = int(abs(components[1] - 1) < abs(components[0] - 1))
        unexplained = abs(components[view] - 1)
        components[2 + view] -= expected_jumps[view][:, 0].mean()
        x_disparity = abs(components[3] - components[2])
        disparity_allowance = _PREDICTION_ERROR_FACTOR * abs(prediction_error[3] - prediction_error[2])
        fraction_error = abs(prediction_error[view])
        fraction_allowance = _PREDICTION_ERROR_FACTOR * min(fraction_error, _MAX_CREDITED_PREDICTION_ERROR)
        if x_disparity > _MAX_X_DISPARITY + _MAX_UNEXPLAINED_FRACTION * jump_rms + disparity_allowance:
            self.problem = (
                "A camera moved suddenly, possibly also sideways, which resembles a change in depth. "
                f"{_REMEDY}"
            )
        elif (
            unexplained < _MAX_UNEXPLAINED_FRACTION + fraction_allowance
            and fraction_error < _MAX_PREDICTION_ERROR
        ):
            self.added_variances[view] += x_disparity**2 + (unexplained * jump_rms) ** 2
            return self._correct_pose(view, current, baseline[-1].epipolar_change)
        elif is_small:
            self.added_variances = [max(variance, jump_rms**2) for variance in self.added_variances]
            self._jitter = max(self._jitter, jump_rms / _JITTER_SIGMAS)
            return current
        else:
            self.problem = f"A camera moved suddenly, and the images do not show which. {_REMEDY}"
        self._recovery_limit = self._recovery_limit or limit
        return None

    def _correct_pose(self, view: int, current: _Observation, target_change: Floats) -> _Observation:
        """Rotate camera `view` in pitch and roll until the epipolar change equals `target_change`."""
        total_angles = np.zeros(3)
        epipolar_jacobian = self._epipolar_jacobians[view][:, _PITCH_ROLL]
        for _ in range(_CORRECTION_ITERATIONS):
            is_valid = ~np.isnan(current.epipolar_change - target_change)
            angles = np.zeros(3)
            angles[_PITCH_ROLL] = np.linalg.lstsq(
                epipolar_jacobian[is_valid], (target_change - current.epipolar_change)[is_valid]
            )[0]
            self.rotations[view] = compose_rotation(self.rotations[view], angles)
            total_angles += angles
            current = current._replace(
                epipolar_change=rotate_cameras(self._calibration, self.rotations)
                .triangulate(*current.pixels)
                .epipolar
                - self._reference_error
            )
        # Remove the jump from the baseline, so that it is not extrapolated as specimen velocity.
        for observation in self._baseline:
            observation.pixels[view] -= self._rotation_jacobians[view] @ total_angles
        pitch, _, roll = np.degrees(total_angles)
        self.corrections.append(
            f"Camera {view + 1} rotated suddenly by {pitch:.3f} degrees in pitch and {roll:.3f} in roll. "
            "Its pose is corrected."
        )
        return current

    def export_state(self) -> dict[str, Any]:
        """Return the content of `cameras.rtdic`. Its keys are a released format, and must not change."""
        return {
            "rotations": np.array(self.rotations),
            "doubts": list(self.added_variances),
            "held": self._recovery_limit,
            "problem": self.problem,
            "off": self._baseline[-1].epipolar_change if self._recovery_limit else None,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Restore a `state` from `export_state`."""
        self.rotations = list(state["rotations"].copy())
        self.added_variances = list(state["doubts"])
        self._recovery_limit = state["held"]
        self.problem = state["problem"]
        self._frames_since_baseline = _MAX_PREDICTION_FRAMES
        self._baseline.clear()
        if self._recovery_limit:
            self._baseline.append(self._reference._replace(epipolar_change=state["off"]))
