"""The contents and the encoding of the packets that the browser draws."""

import json
from dataclasses import asdict

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rtdic
from rtdic.dashboard.packets import encode_packet, make_field_packet, make_map_packet
from rtdic.exports import mesh
from rtdic.field import TimedField
from rtdic.monitoring.formatting import format_value
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.sources.preview_images import compute_image_diagnostics, create_thumbnail
from tests.support import make_exact_field

POINTS = rtdic.grid((60, 80), 10, [5, 5, 75, 55])
TIMING = {"time": 0.0, "clock": "seconds", "dropped": 0, "source": ""}


def make_bent_field(rotation):
    """A flat plate that is bent to z = -x**2, in axes that are rotated by `rotation`."""
    flat = np.column_stack([POINTS / 10, np.zeros(len(POINTS))])
    bent = flat - (0, 0, 1) * flat[:, :1] ** 2
    return make_exact_field(POINTS, flat @ rotation.T + 300, bent @ rotation.T + 300)


def test_a_cell_that_scattered_points_form_by_chance_is_not_drawn(random):
    points = np.vstack([POINTS[[0, 1, 8]], random.uniform(0, 500, (50, 2))])
    assert len(mesh.find_cells(points, 10)) > 0
    assert len(make_map_packet(points, 10, points[:, 0], {})["cells"]) == 0


def test_cells_connect_only_grid_neighbours():
    points = np.vstack([[(12.5, 13), (33, 25)], POINTS[(POINTS != (35, 25)).any(axis=1)]])
    cells = mesh.find_cells(points, 10)
    assert len(cells) == 7 * 5
    assert np.count_nonzero(cells < 0) == 4
    assert not np.isin(cells, [0, 1]).any()
    corners = points[cells[(cells >= 0).all(axis=1)]]
    assert (corners - corners[:, :1] == [(0, 0), (10, 0), (10, 10), (0, 10)]).all()


@pytest.mark.parametrize("angles", [(0, 0, 0), (180, 0, 0), (20, -35, 90)])
def test_the_surface_is_aligned_with_camera_1_in_any_output_axes(angles):
    field = make_bent_field(Rotation.from_euler("xyz", angles, degrees=True).as_matrix())
    timed_field = TimedField(**asdict(field), **TIMING, frame=0, strain=None, gauges={})
    surface = make_field_packet(timed_field, 10, {"view": "surface", "quantity": "u"})["surface"]
    expected = np.column_stack([(POINTS - POINTS.mean(axis=0)) / 10, -((POINTS[:, 0] / 10) ** 2)])
    np.testing.assert_allclose(surface, expected, atol=1e-9)


def test_encoded_arrays_are_aligned_and_listed_in_the_header():
    data = encode_packet(
        {"unit": "µm", "status": np.array([0, 3, 0], np.uint8), "values": np.array([1.5, 2])}
    )
    header_length = int.from_bytes(data[:4], "little")
    header = json.loads(data[4 : 4 + header_length])
    assert header == {"unit": "µm", "arrays": [["status", "u", 3], ["values", "f", 2]]}
    assert len(data) % 4 == 0
    assert data[-12:] == bytes([0, 3, 0, 0]) + np.array([1.5, 2], "<f4").tobytes()


def test_preview_statistics_detect_saturation_and_blur_that_a_thumbnail_hides(random):
    sharp_image = photograph(Speckle((400, 1400)).cover(), random).astype(np.uint16) * 14
    blurred_image = cv2.GaussianBlur(sharp_image, (0, 0), 1.5)
    sharpness = compute_image_diagnostics(sharp_image)["sharpness"]
    assert compute_image_diagnostics(blurred_image)["sharpness"] < 0.9 * sharpness
    assert compute_image_diagnostics(sharp_image // 2)["sharpness"] == pytest.approx(sharpness, rel=0.01)
    sharp_image[101, 201] = 4095
    statistics = compute_image_diagnostics(sharp_image)
    small_image = create_thumbnail(sharp_image, 4095)
    assert (statistics["white"], statistics["saturated_share"]) == (4095, 1 / sharp_image.size)
    assert np.argwhere(statistics["saturated"]).tolist() == [[50, 100]]
    assert statistics["saturated"].shape == small_image.shape
    assert sum(statistics["histogram"]) == pytest.approx(1)
    assert small_image.dtype == np.uint8


@pytest.mark.parametrize(
    ("value", "sigma", "expected"),
    [(52.631884, 0.0035, "52.6319"), (-1e-9, 0.02, "0.000"), (13.704, np.nan, "13.70"), (np.nan, 1, "—")],
)
def test_values_are_rounded_to_their_sigma(value, sigma, expected):
    assert format_value(value, sigma) == expected
