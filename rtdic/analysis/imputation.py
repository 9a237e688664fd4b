"""Estimation of the values of missing points, so that a result from many points does not jump."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rtdic.analysis.interpolation import TINY, Interpolator, SupportSelector, compute_excess_rms
from rtdic.arrays import Booleans, Floats, Integers
from rtdic.field import Field
from rtdic.geometry.rigid import fit_rigid_motion
from rtdic.status import Status

ValueKind = Literal["displacement", "strain", "temperature"]

_IS_PERMANENT_STATUS = np.isin(
    np.arange(256), (Status.NO_TEXTURE, Status.NO_STEREO_MATCH, Status.OUTSIDE_REGION)
)
"""By status code: whether a point that has this status is invalid in every frame."""
_MAX_GROUP_COUNT = 4
"""Limits the time for each frame, and the number of earlier frames that are held in memory."""
_HIDDEN_DEFORMATION_RATIO = 0.75
"""One sigma of the deformation that only missing points have, over that of the measured points. Empirical."""


def find_measurable(field: Field) -> Booleans:
    """Return the mask of the points that can be valid in some frame."""
    return np.asarray(~_IS_PERMANENT_STATUS.take(field.status) & np.isfinite(field.position[:, 0]))


class ImputedPoints(NamedTuple):
    """The values of n points with k components each, measured or estimated."""

    position: Floats
    values: Floats
    noise_sigma: Floats
    """(n, k): the sigma of the measurement, or for a missing point that of its last measurement."""
    measured: Booleans
    imputation_sigma: Floats | None
    """(n, k): the sigma of each estimate, or None if no point is missing. Averaging does not reduce it."""


@dataclass
class _MissingGroup:
    """Missing points that are estimated from the same earlier frame."""

    snapshot: ImputedPoints
    indices: Integers
    interpolator: Interpolator | None = None
    """That of the last frame. It is reused until the set of missing points changes."""


class Imputer:
    """Estimates the missing values in successive frames of one set of points.

    A missing point gets its last measured value, plus the change that the measured points show since that
    frame. A point that was never measured starts from the undeformed reference.
    """

    def __init__(self, kind: ValueKind) -> None:
        self._kind = kind
        self._previous: ImputedPoints | None = None
        self._groups: list[_MissingGroup] = []
        self._selector: SupportSelector | None = None

    def impute_missing(
        self, position: Floats, values: Floats, noise_sigma: Floats, measured: Booleans
    ) -> ImputedPoints:
        """Return the next frame with estimates for the points that are not `measured`.

        At least one point must be measured. The arrays are retained, so the caller must not modify them.
        """
        current = ImputedPoints(position, values, noise_sigma, measured, None)
        if measured.all():
            self._groups = []
        else:
            self._update_groups(current)
            current = self._estimate_groups(current)
        self._previous = current
        return current

    def _make_undeformed_frame(self, current: ImputedPoints) -> ImputedPoints:
        initial_value = current.values[current.measured].mean() if self._kind == "temperature" else 0.0
        values = np.full_like(current.values, initial_value)
        noise_sigma = np.tile(current.noise_sigma[current.measured].mean(axis=0), (len(values), 1))
        return ImputedPoints(current.position, values, noise_sigma, np.ones_like(current.measured), None)

    def _update_groups(self, current: ImputedPoints) -> None:
        """Assign each missing point to a group."""
        previous = self._previous
        if previous is None or not _is_same_position(previous.position, current.position):
            previous = self._make_undeformed_frame(current)
            self._groups = []
        for group in self._groups:
            group.indices = group.indices[~current.measured[group.indices]]
        groups = [group for group in self._groups if len(group.indices)]
        groups.sort(key=lambda group: -len(group.indices))
        # Points of the smallest groups continue from their previous estimate and its sigma.
        self._groups = groups[: _MAX_GROUP_COUNT - 1]
        unassigned = ~current.measured
        for group in self._groups:
            unassigned[group.indices] = False
        if unassigned.any():
            self._groups.append(_MissingGroup(previous, np.flatnonzero(unassigned)))

    def _estimate_groups(self, current: ImputedPoints) -> ImputedPoints:
        values = current.values.copy()
        noise_sigma = current.noise_sigma.copy()
        imputation_sigma = np.zeros_like(values)
        for group in self._groups:
            snapshot = group.snapshot
            interpolator = self._update_interpolator(group, current)
            values[group.indices], variance = self._predict_targets(snapshot, current, interpolator)
            if snapshot.imputation_sigma is not None:
                variance += snapshot.imputation_sigma.take(group.indices, 0) ** 2
            imputation_sigma[group.indices] = np.sqrt(variance)
            noise_sigma[group.indices] = snapshot.noise_sigma.take(group.indices, 0)
        return current._replace(values=values, noise_sigma=noise_sigma, imputation_sigma=imputation_sigma)

    def _update_interpolator(self, group: _MissingGroup, current: ImputedPoints) -> Interpolator:
        """Return an interpolator from the points measured in both frames, if those are at least half."""
        support = current.measured & group.snapshot.measured
        if 2 * np.count_nonzero(support) < np.count_nonzero(current.measured):
            support = current.measured
        cached = group.interpolator
        if (
            cached
            and np.array_equal(cached.targets, group.indices)
            and np.array_equal(cached.support, support)
        ):
            return cached
        if self._selector is None or not _is_same_position(self._selector.position, current.position):
            self._selector = SupportSelector(current.position)
        group.interpolator = Interpolator(self._selector, support, group.indices)
        return group.interpolator

    def _predict_targets(
        self, snapshot: ImputedPoints, current: ImputedPoints, interpolator: Interpolator
    ) -> tuple[Floats, Floats]:
        """Return the values and variances at the targets, from the support's change since `snapshot`."""
        indices = interpolator.indices
        sample = interpolator.sample_rows
        targets = interpolator.target_rows
        values = current.values.take(indices, 0)
        baseline = snapshot.values.take(indices, 0)
        deformation = baseline
        if self._kind == "displacement":  # Rigid motion is exact at any distance, and is not deformation.
            position = interpolator.position
            deformation = baseline - _fit_rigid_displacement(position, baseline, sample)
            baseline = baseline + _fit_rigid_displacement(position + baseline, values - baseline, sample)
        change = values - baseline
        snapshot_variance = snapshot.noise_sigma.take(indices, 0) ** 2
        change_variance = snapshot_variance + current.noise_sigma.take(indices, 0) ** 2
        predicted_change, variance = interpolator.interpolate(change, change_variance)

        change_rms = np.linalg.norm(compute_excess_rms(change[sample], change_variance[sample]))
        hidden_sigma: Floats | float = _HIDDEN_DEFORMATION_RATIO * float(change_rms)
        if self._kind == "displacement":  # Hidden strain accumulates with the distance from measured points.
            hidden_sigma = hidden_sigma * interpolator.relative_distance

        # A feature that only the missing points had can grow or shrink with the rest of the deformation.
        feature = deformation[targets] - interpolator.interpolate(deformation, change_variance)[0]
        deformation_rms = np.linalg.norm(compute_excess_rms(deformation[sample], snapshot_variance[sample]))
        growth = min(float(change_rms) / max(float(deformation_rms), TINY), 1.0)
        return baseline[targets] + predicted_change, variance + hidden_sigma**2 + (growth * feature) ** 2


def _is_same_position(first: Floats, second: Floats) -> bool:
    """The tolerance accepts rounding to float32. The exact comparison is faster."""
    return np.array_equal(first, second) or np.allclose(first, second, rtol=1e-6)


def _fit_rigid_displacement(position: Floats, displacement: Floats, fitted_rows: slice) -> Floats:
    """Return for all points the displacement of the rigid body that best fits `fitted_rows`."""
    motion = fit_rigid_motion(position[fitted_rows], displacement[fitted_rows])
    if motion is None:
        return np.zeros_like(position)
    gradient = motion.rotation.T - np.eye(len(motion.rotation))
    return np.asarray(position @ gradient + (motion.translation - motion.centre @ gradient))
