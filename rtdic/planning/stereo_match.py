"""Stereo matching of the two reference images, and validation of the calibration against the matches."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from rtdic.arrays import Booleans, Floats, Image, Integers
from rtdic.correlation import features, renewal, search, warp
from rtdic.correlation.layout import Layout
from rtdic.correlation.matcher import Matcher
from rtdic.errors import CalibrationError, InputError
from rtdic.geometry.epipolar import EpipolarAngles
from rtdic.geometry.stereo import Calibration
from rtdic.planning.checks import NO_PATTERN_MESSAGE
from rtdic.status import Status

MAX_EPIPOLAR_ERROR = 3.0
"""The median epipolar error in px above which a calibration is rejected."""

_MIN_SUBSET = 21  # px; a smaller subset does not constrain a second-order shape function
_SEARCH_HALF_HEIGHT = 4  # px searched on each side of an epipolar line
_MAX_SEARCH_COUNT = 400  # per pass
_MIN_CALIBRATION_MATCHES = 20  # to validate a calibration; empirical
_MIN_TREND_MATCHES = 30  # to fit the 9 terms of the epipolar error's trend; empirical
_SLANTS = [
    (1.0, 0.0),
    *[(stretch**sign, 0.0) for stretch in (1.17, 1.37, 1.6) for sign in (1, -1)],
    *[(stretch, shear) for shear in (0.2, -0.2) for stretch in (1.0, 1.2, 0.83)],
    (1.0, 0.4),
    (1.0, -0.4),
]
"""The candidate (stretch, shear) of a face along the epipolar line, from one view to the other."""
_MAX_REMAP_COORDINATE = 2**14  # px; no image is larger, and it fits the int16 that cv2.remap uses
_MAX_REMAP_WIDTH = 2**15 - 2  # px; the size limit of cv2.remap

# The empirical constants of the search.
_SEARCH_START_MARGIN = 40  # px along the epipolar line, before the match of a point at infinite depth
_COARSE_STEP = 8  # px between the samples that find the part of the line inside the image
_MAX_GUESS_COUNT = 6  # the best correlation peaks that are tried for one point
_SEARCH_PASSES = ((_SLANTS[:1], 40), (_SLANTS, 25), (_SLANTS, 10))
"""The slants of each pass, and the number of consecutive failures that ends it."""

# The empirical constants of the validation.
_MIN_IN_FRONT_FRACTION = 0.5  # of the matches, which must triangulate in front of the cameras
_SWAP_ERROR_RATIO = 3  # the cameras are swapped if swapping reduces the epipolar error by this factor
_MIN_SWAP_ERROR = 0.1  # px; a smaller epipolar error is no evidence of swapped cameras
_TREND_ITERATIONS = 3
_MAX_RESIDUAL_TO_MEDIAN = 8  # an inlier's distance from the trend, relative to the median distance
_MIN_RESIDUAL_LIMIT = 0.5  # px; a match that is nearer to the trend is always an inlier


@dataclass(frozen=True, eq=False)
class StereoMatch:
    pixels2: Floats
    """(N, 2), NaN where `status` is not valid."""
    gradient: Floats
    """(N, 2, 2): d pixels2 / d point."""
    status: Integers
    epipolar_error: float
    """The median distance in px from a match to its epipolar line, which measures the calibration's error."""

    def __getitem__(self, part: slice) -> "StereoMatch":
        return replace(
            self, pixels2=self.pixels2[part], gradient=self.gradient[part], status=self.status[part]
        )

    def make_layouts(self, layout: Layout) -> tuple[Layout, Layout]:
        """Return the layout of each camera. Unmatched points are moved out of view and not tracked."""
        is_matched = (self.status == Status.VALID)[:, None]
        first, second = (np.where(is_matched, pixels, -1) for pixels in (layout.points, self.pixels2))
        return replace(layout, points=first), replace(
            layout, points=second, to_mask=np.linalg.inv(self.gradient)
        )


def check_image_size(image: Image, size: tuple[int, int] | None) -> None:
    """Raise `CalibrationError` unless `image` has the calibration's `size` (width, height), if it has one."""
    if size is not None and image.shape[::-1] != tuple(size):
        raise CalibrationError(
            f"The calibration is for images of {size[0]} x {size[1]} px, "
            f"but these are {image.shape[1]} x {image.shape[0]} px."
        )


def match_views(left: Image, right: Image, calibration: Calibration, layout: Layout) -> StereoMatch:
    """Match the points with a second-order shape function, from seeds found along their epipolar lines.

    Each seed propagates over one face of the specimen. More seeds are tried where points remain unmatched.
    """
    if right.shape != left.shape:
        raise InputError(
            f"Camera 1's images are {left.shape[1]} x {left.shape[0]} px, "
            f"but camera 2's are {right.shape[1]} x {right.shape[0]} px."
        )
    second_order_layout = replace(
        layout,
        sizes=np.maximum(layout.sizes, _MIN_SUBSET),
        orders=np.full_like(layout.orders, 2),
        adaptive=False,
    )
    matcher = Matcher(left, second_order_layout)
    if not matcher.usable.any():
        raise InputError(NO_PATTERN_MESSAGE)
    matcher.tracks["status"][matcher.usable] = Status.NO_STEREO_MATCH
    matcher.set_image(right)
    _seed_all_faces(matcher, _EpipolarSearch(left, right, calibration))

    matcher.track_points(renewal.trim_to_view(matcher, renewal.find_edge_points(matcher)))
    matcher.reject_unsupported_matches()
    is_matched = matcher.valid
    if 2 * is_matched.sum() < matcher.usable.sum() or is_matched.sum() < _MIN_CALIBRATION_MATCHES:
        # There are too few matches to validate the calibration, so use feature matches.
        pairs = features.match_features(features.detect_features(left), features.detect_features(right))
        if len(pairs[0]) >= _MIN_CALIBRATION_MATCHES:
            _check_calibration(calibration, *pairs)
    if not is_matched.any():
        raise InputError(
            "No point was found in camera 2's reference image. Do both cameras see the specimen?"
        )
    pixels2 = layout.points + matcher.tracks["displacement"]
    error = _check_calibration(calibration, layout.points[is_matched], pixels2[is_matched])
    triangulation = calibration.triangulate(layout.points, pixels2)
    is_matched &= np.isfinite(triangulation.position[:, 0])
    is_matched[is_matched] = _find_epipolar_inliers(
        layout.points[is_matched], triangulation.epipolar[is_matched]
    )
    pixels2[~is_matched] = np.nan
    status = np.where(matcher.usable & ~is_matched, Status.NO_STEREO_MATCH, matcher.tracks["status"])
    gradient = np.where(
        is_matched[:, None, None],
        warp.compute_gradients(matcher.tracks["warp"], matcher.tracks["offset"]),
        np.eye(2),
    )
    return StereoMatch(pixels2, gradient, status.astype(np.uint8), error)


class _EpipolarSearch:
    def __init__(self, left: Image, right: Image, calibration: Calibration) -> None:
        self._angles = EpipolarAngles(calibration)
        self._left, self._right = left.astype(np.float32), right.astype(np.float32)

    @staticmethod
    def _resample(image: Floats, pixels: Floats) -> Floats:
        coordinates = np.nan_to_num(pixels, nan=-1).clip(-1, _MAX_REMAP_COORDINATE).astype(np.float32)
        return np.asarray(
            cv2.remap(
                image,
                coordinates[..., 0],
                coordinates[..., 1],
                cv2.INTER_LINEAR,
                borderMode=cv2.BORDER_REFLECT,
            )
        )

    def seed(self, matcher: Matcher, point: int, slants: list[tuple[float, float]]) -> bool:
        """Search the epipolar line of the point with index `point` at each slant. Return True on a match."""
        angles = self._angles
        centre = matcher.centres[point]
        corners = centre + np.array([(0, 0), (1, 0), (0, 1)])
        (along, around), *neighbour_angles = angles.convert_from_pixels1(corners)
        if not np.isfinite(along):
            return False
        line = np.arange(along - _SEARCH_START_MARGIN, angles.max_along, _COARSE_STEP)
        pixels = angles.convert_to_pixels2(line, around)
        line = line[np.all((pixels >= 0) & (pixels < self._right.shape[::-1]), axis=1)]
        if len(line) == 0:
            return False
        line = np.arange(line[0], line[-1])[:_MAX_REMAP_WIDTH]
        half_width = search.MIN_HALF_WIDTH
        rows = around + np.arange(-half_width - _SEARCH_HALF_HEIGHT, half_width + _SEARCH_HALF_HEIGHT + 1)
        strip = self._resample(self._right, angles.convert_to_pixels2(line, rows[:, None]))
        dy, dx = np.mgrid[-half_width : half_width + 1, -half_width : half_width + 1]
        scored = []
        for stretch, shear in slants:
            template = self._resample(
                self._left, angles.convert_to_pixels1(along + (dx - shear * dy) / stretch, around + dy)
            )
            steps = np.vstack(
                [(0, 0), (np.array(neighbour_angles) - (along, around)) @ [[stretch, 0], [shear, 1]]]
            )
            for (column, row), score in zip(*search.find_peaks(strip, template), strict=True):
                target_pixels = angles.convert_to_pixels2(
                    line[int(column)] + steps[:, 0], rows[int(row)] + steps[:, 1]
                )
                scored.append(
                    (
                        score,
                        search.build_affine_warps(
                            target_pixels[:1] - centre, (target_pixels[1:] - target_pixels[0]).T
                        ),
                    )
                )
        guesses = [guess for _, guess in sorted(scored, key=lambda guess: -guess[0])[:_MAX_GUESS_COUNT]]
        grain = matcher.subsets["grain"][point]
        return matcher.try_guesses(
            point,
            np.array(guesses),
            search.compute_log_candidate_count(strip[: 2 * _SEARCH_HALF_HEIGHT + 1], grain),
        )


def _seed_all_faces(matcher: Matcher, epipolar: _EpipolarSearch) -> None:
    """Search for seeds without slant first, which is fast, and then at every slant."""
    covariance = matcher.subsets["covariance"]
    rank = covariance[:, 0] + covariance[:, 2]
    rng = np.random.default_rng(0)
    for slants, max_failure_count in _SEARCH_PASSES:
        failure_count = 0
        # A point that failed from a neighbour's guess is at an edge. One never tried is on another face.
        candidates = matcher.select_one_per_cell(matcher.lost & (matcher.tracks["tries"] == 0), rank)
        for point in rng.permutation(candidates)[:_MAX_SEARCH_COUNT]:
            if matcher.tracks["status"][point] != Status.VALID.value:
                rank[point] = np.inf
                failure_count = 0 if epipolar.seed(matcher, point, slants) else failure_count + 1
                if failure_count == max_failure_count:
                    break


def _check_calibration(calibration: Calibration, pixels1: Floats, pixels2: Floats) -> float:
    """Return the epipolar error in px, or raise `CalibrationError` if the matches (N, 2) do not fit."""

    def evaluate_fit(first: Floats, second: Floats) -> tuple[float, bool]:
        triangulation = calibration.triangulate(first, second)
        error = np.median(np.nan_to_num(np.abs(triangulation.epipolar), nan=np.inf))
        return float(error), bool(np.isfinite(triangulation.position[:, 0]).mean() > _MIN_IN_FRONT_FRACTION)

    error, is_in_front = evaluate_fit(pixels1, pixels2)
    swapped_error, is_swapped_in_front = evaluate_fit(pixels2, pixels1)
    # On a symmetric rig, swapped images can lie close to their epipolar lines and still mirror the depth.
    if (
        is_swapped_in_front
        and swapped_error < MAX_EPIPOLAR_ERROR
        and (not is_in_front or error > max(_SWAP_ERROR_RATIO * swapped_error, _MIN_SWAP_ERROR))
    ):
        given_order_result = (
            f"{error:.2f} px this way" if is_in_front else "this way the specimen lies behind the cameras"
        )
        raise CalibrationError(
            f"The cameras seem to be swapped: the epipolar error is {swapped_error:.2f} px with the images "
            f"exchanged, and {given_order_result}. "
            "Give the images of the calibration's camera 1 as the left ones."
        )
    if error > MAX_EPIPOLAR_ERROR:
        raise CalibrationError(
            f"The calibration does not fit these images: their epipolar error is {error:.1f} px, and at most "
            f"{MAX_EPIPOLAR_ERROR:g} px is accepted. It is for another rig, or a camera has moved."
        )
    if not is_in_front:
        raise CalibrationError(
            "The calibration puts the specimen behind the cameras. It must give X2 = R X1 + T."
        )
    return error


def _find_epipolar_inliers(points: Floats, epipolar: Floats) -> Booleans:
    """Return True for the matches whose epipolar error is near a smooth trend over the image.

    An imperfect calibration causes an error that varies smoothly, and a false match deviates from it.
    """
    if len(points) < _MIN_TREND_MATCHES:
        return np.abs(epipolar) < 2 * MAX_EPIPOLAR_ERROR
    x, y = ((points - points.mean(0)) / np.ptp(points).clip(1)).T
    terms = np.polynomial.polynomial.polyvander2d(x, y, (2, 2))
    is_inlier = np.ones(len(points), bool)
    for _ in range(_TREND_ITERATIONS):
        residual = np.abs(epipolar - terms @ np.linalg.lstsq(terms[is_inlier], epipolar[is_inlier])[0])
        is_inlier = residual < max(_MIN_RESIDUAL_LIMIT, _MAX_RESIDUAL_TO_MEDIAN * np.median(residual))
    return is_inlier
