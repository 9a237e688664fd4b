"""The sigma of strain and of region gauges, against their scatter over repeated noisy images."""

import numpy as np
import pytest

import rtdic
from rtdic.simulation.speckle import Speckle, photograph
from tests.support import compute_rms

SPECKLE = Speckle((200, 200))
REPEAT_COUNT = 60


def make_box(x0, y0, x1, y1):
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


@pytest.mark.parametrize(
    ("subset", "step", "window", "order"), [(31, 16, 5, 1), (21, 6, 7, 1), (31, 8, 3, 2), (25, 12, 5, 2)]
)
def test_sigma_matches_the_standard_deviation_of_repeats(random, subset, step, window, order):
    reference_pattern = SPECKLE.cover()
    deformed_pattern = SPECKLE.cover([[1.01, 0], [0, 0.997]], (0.3, 0.4))
    points = rtdic.grid(SPECKLE.shape, step, margin=22)
    polygons = [make_box(0, 0, 200, 200), make_box(60, 50, 130, 150), make_box(0, 80, 200, 115)]
    gauges = {
        quantity: [rtdic.AreaGauge(polygon=polygon, quantity=quantity) for polygon in polygons]
        for quantity in ("u", "magnitude", "exx", "eyy", "exy", "major", "von_mises")
    }
    gauges["pose"] = [rtdic.PoseGauge(polygon=polygon) for polygon in polygons]
    fitted = points[:, 0] < 70
    samples = {}
    for _ in range(REPEAT_COUNT):
        tracker = rtdic.PlanarTracker(photograph(reference_pattern, random), 0.1, points, subset, order)
        field = tracker.track(photograph(deformed_pattern, random))
        strain = rtdic.SurfaceStrain(field, window).measure(field)
        removed = rtdic.remove_rigid_motion(field, fitted)
        results = {
            "strain": (strain.tensor, strain.sigma),
            "removed": (removed.displacement[~fitted], removed.sigma[~fitted]),
        }
        for kind, kind_gauges in gauges.items():
            for index, gauge in enumerate(kind_gauges):
                reading = gauge.read(field, strain)
                for name in ("u", "v", "rz") if kind == "pose" else ("mean",):
                    results[f"{kind} {name} {index}"] = reading.value[name], reading.sigma[name]
        for name, result in results.items():
            samples.setdefault(name, []).append(result)

    ratios = {}
    for name, repeats in samples.items():
        values, sigmas = map(np.array, zip(*repeats, strict=True))
        ratios[name] = compute_rms(values.std(axis=0, ddof=1)) / compute_rms(sigmas)
    # The scatter of 60 repeats is itself uncertain by 9%.
    assert {name: ratio for name, ratio in ratios.items() if not 0.65 < ratio < 1.4} == {}
    assert np.median(list(ratios.values())) == pytest.approx(1, abs=0.15)
    assert ratios["strain"] == pytest.approx(1, abs=0.12)
