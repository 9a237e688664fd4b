import numpy as np
import pytest

import rtdic
from rtdic.correlation.layout import split_rows


def test_the_roi_is_inclusive_and_starts_at_its_corner():
    assert rtdic.grid((99, 99), 10, (3, 5, 23, 16)).tolist() == [[x, y] for y in (5, 15) for x in (3, 13, 23)]


def test_a_mask_selects_the_points_on_its_non_zero_pixels():
    mask = np.zeros((99, 99), np.uint8)
    mask[30:40, 20:45] = 1
    assert rtdic.grid(mask.shape, 16, mask=mask).tolist() == [[34, 34]]


@pytest.mark.parametrize("roi", [(0, 0, 99, 50), (-1, 0, 9, 9), (50, 0, 10, 10)])
def test_a_roi_outside_the_image_is_rejected(roi):
    with pytest.raises(rtdic.InputError, match="does not fit the 99 x 99"):
        rtdic.grid((99, 99), 10, roi)


def test_bands_are_whole_rows_with_balanced_workloads():
    rows = np.repeat(np.arange(8), 5)
    assert split_rows(rows, 2) == [slice(0, 20), slice(20, 40)]
    assert split_rows(rows, 2, rows >= 4) == [slice(0, 30), slice(30, 40)]
    assert split_rows(rows[:5], 3) == [slice(0, 5)]
