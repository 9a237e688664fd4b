"""Corrections of the detected points that need an approximate calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtdic.arrays import Floats
from rtdic.calibration.bundle import Problem
from rtdic.calibration.model import Model, is_observed
from rtdic.calibration.numbering import Grid
from rtdic.calibration.targets.finding import View
from rtdic.calibration.targets.homography import compute_grid_basis, fit_homography

_OUTLINE_ANGLES = np.linspace(0, 2 * np.pi, 8, endpoint=False)
_RIDGE_FRACTION = 0.01  # of the mean trace of the points' normal matrices. Empirical
_ALIGNMENT_PASSES = 3  # empirical


def estimate_dot_radius(views: Sequence[View]) -> float:
    """The radius in pitches. Zero if the target's points are corners."""
    area_fractions = []
    for view in views:
        for detection in view.detections:
            if detection is None or detection.areas is None:
                continue
            bases = compute_grid_basis(fit_homography(*detection.get_measured_points()), detection.indices)
            area_fractions.append(np.median(detection.areas / np.abs(np.linalg.det(bases))))
    return float(np.sqrt(np.nanmedian(area_fractions) / np.pi)) if area_fractions else 0.0


def compute_centroid_offsets(model: Model, radius: float) -> Floats:
    """(V, C, P, 2) in px: from the projected centre of each dot of `radius` mm to the centroid of its image.

    Perspective and lens distortion cause the offset.
    """
    offsets = radius * np.column_stack(
        [np.cos(_OUTLINE_ANGLES), np.sin(_OUTLINE_ANGLES), 0 * _OUTLINE_ANGLES]
    )
    outline = np.array([replace(model, points=model.points + offset).project() for offset in offsets])
    outline = outline - model.project()
    spectrum = np.fft.fft(outline, axis=0)
    tangent = np.fft.ifft(1j * np.fft.fftfreq(len(outline), 1 / len(outline)) * spectrum.T).T.real
    sector_areas = (outline[..., 0] * tangent[..., 1] - outline[..., 1] * tangent[..., 0])[..., None]
    return np.asarray(
        np.nan_to_num(2 / 3 * np.sum(sector_areas * outline, axis=0) / sector_areas.sum(axis=0))
    )


def align_numberings(
    problem: Problem, model: Model, grid: Grid, ambiguous_views: list[int]
) -> tuple[Problem, Model]:
    """Renumber the views of a symmetric target so that all show the same shape errors at the same points.

    Each ambiguous view takes the rotation at which the other views best explain its residuals.
    """
    symmetries = grid.symmetries
    pixels = problem.pixels.copy()
    poses = model.poses.copy()
    jacobians = np.stack(
        [model.compute_jacobians(camera).point for camera in range(len(model.lenses))], axis=1
    )
    jacobians *= is_observed(pixels)[..., None, None]
    residuals = np.nan_to_num(problem.compute_residuals(replace(model, points=problem.nominal_points)))
    # The normal equations of each point's shape error, for each view.
    rhs = np.vecmat(residuals, jacobians).sum(axis=1)
    matrices = (jacobians.mT @ jacobians).sum(axis=1)
    ridge = _RIDGE_FRACTION * np.trace(matrices, axis1=2, axis2=3).mean() * np.eye(3)
    is_aligned = np.isin(np.arange(len(rhs)), ambiguous_views, invert=True)
    for _ in range(_ALIGNMENT_PASSES):
        for view in ambiguous_views:
            is_aligned[view] = False
            inverses = np.linalg.inv(matrices[is_aligned].sum(axis=0) + ridge)
            shape_errors = np.matvec(inverses, rhs[is_aligned].sum(axis=0))
            candidates = [shape_errors[numbers] @ rotation for numbers, rotation in symmetries]
            gains = [
                np.sum(errors * (2 * rhs[view] - np.matvec(matrices[view], errors))) for errors in candidates
            ]
            numbers, rotation = symmetries[np.argmax(gains)]
            rhs[view, numbers] = rhs[view] @ rotation.T
            matrices[view, numbers] = rotation @ matrices[view] @ rotation.T
            pixels[view][:, numbers] = pixels[view].copy()
            poses[view, :3, :3] = poses[view, :3, :3] @ rotation.T
            is_aligned[view] = True
    return replace(problem, pixels=pixels), replace(model, poses=poses)
