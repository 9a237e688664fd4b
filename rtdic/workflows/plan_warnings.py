"""The warnings of `rtdic plan` about the images and about points that miss the target."""

import numpy as np

from rtdic.arrays import Booleans, Floats, Image
from rtdic.correlation.reference.texture import estimate_texture
from rtdic.correlation.validation.saturation import compute_clipped_fraction
from rtdic.planning.sizing import Choice

# The limits are empirical.
_MAX_SATURATED_FRACTION = 0.02
_MIN_CONTRAST_TO_NOISE = 8
_MIN_CONTRAST_SAMPLE_COUNT = 30
_MIN_GRAIN_PX = 1.2  # speckles about 3 px wide
_MAX_GRAIN_PX = 4.5  # speckles about 9 px wide


def list_image_warnings(view_index: int, image: Image, pixels: Floats, grain: float) -> list[str]:
    """Check one camera's saturation and contrast at its (N, 2) `pixels`, and its pattern's `grain` in px."""
    x, y = np.rint(pixels).astype(int).clip(0, np.array(image.shape[::-1]) - 1).T
    intensity = image[y, x]
    warnings = []
    saturated_fraction = compute_clipped_fraction(intensity)
    if saturated_fraction > _MAX_SATURATED_FRACTION:
        warnings.append(f"{saturated_fraction:.0%} of the pattern is saturated. Shorten the exposure.")
    if len(intensity) >= _MIN_CONTRAST_SAMPLE_COUNT:
        ratio = intensity.std() / estimate_texture(image, 0.0).raw_noise ** 0.5
        if ratio < _MIN_CONTRAST_TO_NOISE:
            warnings.append(
                f"the pattern's contrast is only {ratio:.1f} times the noise. Add light, or repaint."
            )
    if grain < _MIN_GRAIN_PX:
        warnings.append(
            "the speckles are under 3 px, which biases matches. Use coarser paint or a prefilter."
        )
    if grain > _MAX_GRAIN_PX:
        warnings.append("the speckles are over 9 px, so subsets must be large. Use finer paint.")
    return [f"Camera {view_index + 1}: {warning}" for warning in warnings]


def list_point_warnings(choice: Choice, is_valid: Booleans) -> list[str]:
    is_out_of_range = is_valid & ~choice.in_range
    points_by_problem = {
        "cannot be measured, and are red in the maps": ~is_valid,
        "cannot meet the target at any size": is_valid & ~choice.met,
        "have a pattern outside the error model's range, so their sizes are conservative": is_out_of_range,
    }
    return [
        f"{is_affected.sum():,} of {len(is_affected):,} points {problem}."
        for problem, is_affected in points_by_problem.items()
        if is_affected.any()
    ]
