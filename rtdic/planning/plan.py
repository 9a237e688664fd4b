"""The data that a tracker needs to start in any process: reference images, subsets and stereo matches."""

from dataclasses import dataclass, replace
from os import PathLike

import cv2
import numpy as np

from rtdic.arrays import Booleans, Floats, Image
from rtdic.correlation.layout import Layout
from rtdic.errors import InputError
from rtdic.geometry.plane import Plane
from rtdic.geometry.stereo import Calibration
from rtdic.geometry.uncertainty import compute_sigma
from rtdic.planning.sizing import (
    Choice,
    NoiseSource,
    check_target,
    load_model,
    predict_error_curves,
    resolve_noise,
    warn_if_out_of_range,
)
from rtdic.planning.stereo_match import StereoMatch, check_image_size, match_views
from rtdic.status import Status

Geometry = Calibration | Plane | None

_MIN_HOMOGRAPHY_MATCHES = 20  # empirical
_MIN_FRACTION_IN_MASK = 0.98  # of the matches, for a warped mask to be used; empirical


@dataclass(frozen=True)
class SizingTarget:
    """The target for automatic subset sizes. Without a target value, the knee of the error curve is used."""

    target_sigma: float | None = None
    """In px, in each direction of each camera."""
    target_um: float | None = None
    """In micrometres, along each axis."""
    noise: tuple[NoiseSource, NoiseSource] = (None, None)
    """For each camera."""
    model: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_target(self.target_sigma, "target_sigma")
        check_target(self.target_um, "target_um")
        if self.target_sigma is not None and self.target_um is not None:
            raise InputError("Give a target in px or in um, not both.")


@dataclass(frozen=True, eq=False)
class Plan:
    left: Image
    right: Image | None
    layout: Layout
    geometry: Geometry
    match: StereoMatch | None

    def __getitem__(self, part: slice) -> "Plan":
        match = None if self.match is None else self.match[part]
        return replace(self, layout=self.layout[part], match=match)

    def disable_points(self, points: Booleans) -> "Plan":
        """Return a copy in which the points where `points` is True are out of view."""
        layout = replace(self.layout, points=np.where(points[:, None], -1, self.layout.points))
        if self.match is None:
            return replace(self, layout=layout)
        status = np.where(points, np.uint8(Status.OUT_OF_VIEW), self.match.status)
        return replace(self, layout=layout, match=replace(self.match, status=status))


def make_plan(
    images: tuple[Image, ...], geometry: Geometry, layout: Layout, target: SizingTarget | None
) -> tuple[Plan, Choice | None]:
    """Match the stereo views, and choose the subset sizes. If `target` is None, the sizes are kept."""
    if target is not None and target.target_um is not None and geometry is None:
        raise InputError("A target in um needs a scale or a calibration.")
    left = images[0]
    right = None
    match = None
    choice = None
    if geometry is not None:
        check_image_size(left, geometry.image_size)
    if target is not None:
        model = load_model(target.model)
        curves = predict_error_curves(left, layout, resolve_noise(left, target.noise[0]), model)
    if isinstance(geometry, Calibration):
        # The views are matched once, with the sizes at the knee of camera 1's curve, for any target.
        right = images[1]
        match = match_views(
            left,
            right,
            geometry,
            layout if target is None else replace(layout, sizes=curves.choose(None).size),
        )
        if target is not None:
            right_layout = replace(
                match.make_layouts(layout)[1], mask=_warp_mask_to_camera2(layout, match, right.shape)
            )
            curves += predict_error_curves(right, right_layout, resolve_noise(right, target.noise[1]), model)
    if target is not None:
        if target.target_um is None:
            choice = warn_if_out_of_range(curves.choose(target.target_sigma))
        else:
            choice = warn_if_out_of_range(
                curves.choose(target.target_um / 1000, _compute_gains(geometry, layout, match))
            )
        layout = replace(layout, sizes=choice.size)
    return Plan(left, right, layout, geometry, match), choice


def _warp_mask_to_camera2(layout: Layout, match: StereoMatch, shape: tuple[int, ...]) -> Image | None:
    """Warp the mask with the homography that best fits the matches, or return None if none fits.

    The result is approximate, and is used only to predict the scatter.
    """
    is_matched = np.isfinite(match.pixels2[:, 0])
    if layout.mask is None or is_matched.sum() < _MIN_HOMOGRAPHY_MATCHES:
        return None
    homography, _ = cv2.findHomography(layout.points[is_matched], match.pixels2[is_matched])
    if homography is None:
        return None
    mask = cv2.warpPerspective(
        layout.mask.view(np.uint8),
        homography,
        shape[::-1],
        flags=cv2.INTER_NEAREST,
        borderMode=cv2.BORDER_REPLICATE,
    ).view(bool)
    x, y = np.rint(match.pixels2[is_matched]).astype(int).clip(0, np.array(shape[::-1]) - 1).T
    return np.asarray(mask) if mask[y, x].mean() > _MIN_FRACTION_IN_MASK else None


def _compute_gains(geometry: Geometry, layout: Layout, match: StereoMatch | None) -> Floats:
    """Return (N, axes, channels): the error in mm along each axis per px in each camera's x and y."""
    if isinstance(geometry, Plane):
        return geometry.locate(layout.points)[1]
    assert geometry is not None and match is not None
    gains = []
    for channel in np.eye(4):
        covariances = (
            np.tile(np.diag(variances), (len(layout), 1, 1)) for variances in channel.reshape(2, 2)
        )
        gains.append(
            compute_sigma(geometry.triangulate(layout.points, match.pixels2, *covariances).covariance)
        )
    return np.stack(gains, axis=2)
