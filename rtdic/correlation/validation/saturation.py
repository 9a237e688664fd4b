"""Detection of saturated pixels, to distinguish glare from other causes of a failed match."""

import numpy as np

from rtdic.arrays import Booleans, Floats, Image, Integers

_MIN_SATURATED_FRACTION = 0.2  # of the probed pixels; empirical
# A 3 x 3 grid of probe positions, as fractions of the subset's width.
_PROBE_OFFSETS = np.stack(np.meshgrid(*[np.linspace(-0.3, 0.3, 3)] * 2), axis=-1).reshape(-1, 2)


def _build_white_level_table() -> Booleans:
    """Mark the maximum values of 8 to 16 bit data, whether it is aligned to the low or the high bits."""
    is_white_level = np.zeros(2**16, bool)
    for bits in range(8, 17, 2):
        is_white_level[[2**bits - 1, 2**16 - 2 ** (16 - bits)]] = True
    return is_white_level


_IS_WHITE_LEVEL = _build_white_level_table()


def is_saturated(rows: Image, top: int, positions: Floats, sizes: Integers) -> Booleans:
    """Return whether each subset is substantially saturated. `rows` is the image from row `top` on."""
    x = positions[:, 0, None] + sizes[:, None] * _PROBE_OFFSETS[:, 0]
    y = positions[:, 1, None] + sizes[:, None] * _PROBE_OFFSETS[:, 1]
    values = rows[(y - top).clip(0, len(rows) - 1).astype(int), x.clip(0, rows.shape[1] - 1).astype(int)]
    brightest = values.max(initial=0)
    return np.asarray(
        _IS_WHITE_LEVEL[brightest] & ((values == brightest).mean(axis=1) > _MIN_SATURATED_FRACTION)
    )


def compute_clipped_fraction(values: Image) -> float:
    """Return the fraction of `values` that is at a camera's white level."""
    brightest = values.max(initial=0)
    return float(_IS_WHITE_LEVEL[brightest] * np.mean(values == brightest))
