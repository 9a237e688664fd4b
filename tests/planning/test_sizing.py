import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import rtdic
from rtdic.correlation.reference.noise import Noise, estimate_noise_from_frames
from rtdic.correlation.reference.texture import estimate_noise
from rtdic.planning.error_model import load_default_model
from rtdic.planning.features import Features
from rtdic.planning.sizing import SIZES
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.simulation.tensile import tensile_test
from tests.support import compute_rms, render_image_pair
from tools.benchmarks import planning
from tools.training import labels, patterns

SPECKLE = Speckle((500, 500))
POINTS = rtdic.grid(SPECKLE.shape, 16, margin=52)
MODEL_PATH = Path(__file__).parents[2] / "models" / "error_model.onnx"


@pytest.fixture
def reference(random):
    return photograph(SPECKLE.cover(), random)


@pytest.mark.parametrize(
    ("target", "order", "shape"),
    [(0.01, 1, "square"), (0.003, 1, "circle"), (0.006, 2, "square"), (0.005, 0, "square")],
)
def test_the_smallest_size_meets_its_target(random, reference, target, order, shape):
    tracker = rtdic.Tracker(reference, POINTS, order=order, shape=shape, target_sigma=target)
    error = tracker.track(photograph(SPECKLE.cover(shift=(0.3, 0.4)), random)).displacement - (0.3, 0.4)
    choice = tracker.choice
    assert choice.met.all() and choice.in_range.all() and np.all(choice.sigma <= target)
    assert np.median(choice.sigma.max(axis=1)) > 0.8 * target
    assert 0.85 < compute_rms(error / choice.sigma) < 1.15


def test_a_target_in_um_holds_along_every_axis(random):
    scene = tensile_test((640, 480))
    points = rtdic.grid((480, 640), 16, (60, 90, 580, 390))
    tracker = rtdic.StereoTracker(*render_image_pair(scene, 0, random), scene.rig, points, target_um=2.0)
    error = (
        tracker.track(*render_image_pair(scene, 0.1, random)).displacement
        - scene.compute_ground_truth(points, 0.1)[1]
    )
    assert tracker.choice.unit == "mm" and 0.0016 < compute_rms(error[:, 2]) < 0.0022
    np.testing.assert_allclose(compute_rms(error / tracker.choice.sigma, axis=0), 1, atol=0.15)


def test_the_noisier_camera_determines_the_size(random):
    scene = tensile_test((640, 480))
    points = rtdic.grid((480, 640), 32, (60, 90, 580, 390))

    def capture_images():
        return [photograph(scene.render(view, 0), random, noise) for view, noise in enumerate((2, 4))]

    tracker = rtdic.StereoTracker(*capture_images(), scene.rig, points, order=1, target_sigma=0.005)
    clean, noisy = (
        compute_rms(view.track(image).displacement)
        for view, image in zip(tracker.views, capture_images(), strict=True)
    )
    assert 0.004 < noisy < 0.0055 and clean < 0.003


def test_points_that_cannot_meet_the_target_are_flagged_and_kept(random):
    cover = SPECKLE.cover()
    cover[:, :200] = 0.5
    points = [(60, 250), (-9, 250), (350, 250)]
    choice = rtdic.choose_subsets(photograph(cover, random), points, 0.01)
    assert choice.met.tolist() == [False, False, True] and np.isin(choice.size, SIZES).all()
    strict = rtdic.choose_subsets(photograph(cover, random), points, 1e-4)
    assert not strict.met.any() and strict.size[2] >= 87


def test_the_knee_gives_larger_subsets_for_a_poorer_pattern(random):
    images = (
        photograph(SPECKLE.cover(), random, noise, contrast) for noise, contrast in ((2, 215), (4, 100))
    )
    good, poor = (np.median(rtdic.choose_subsets(image, POINTS, None).size) for image in images)
    assert 27 <= good <= 37 and 55 <= poor <= 79


def test_16_bits_give_the_same_sizes():
    images = (photograph(SPECKLE.cover(), np.random.default_rng(0), 3, bits=bits) for bits in (8, 16))
    sigmas = [rtdic.choose_subsets(image, POINTS, 1e-5).sigma for image in images]
    assert np.median(sigmas[0] / sigmas[1]) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("radius", "noise"), [(1.5, 2), (2.25, 1), (4.5, 6)])
def test_the_noise_estimate_excludes_fine_speckle(random, radius, noise):
    image = photograph(Speckle(SPECKLE.shape, radius).cover(), random, noise)
    assert estimate_noise(image).variance ** 0.5 == pytest.approx(noise, rel=0.12)


def test_static_frames_give_the_noise_at_each_intensity_despite_drift_and_flicker(random):
    fine = Speckle(SPECKLE.shape, 1.5)
    truth = Noise(np.array([0.0, 255]), np.array([1.0, 9]))
    frames = [
        labels.add_noise(gain * (20 + 200 * fine.cover(shift=(shift, 0))), truth, random)
        for gain, shift in ((1, 0), (1.02, 0.05), (0.97, -0.1))
    ]
    estimated = estimate_noise_from_frames(frames[0], frames[1:])
    np.testing.assert_allclose(estimated.variances, truth.interpolate_variance(estimated.levels), rtol=0.1)


def test_a_custom_model_is_used_and_warns_outside_its_range(reference, tmp_path, caplog):
    model = onnx.load(MODEL_PATH)
    ranges = json.loads(next(entry.value for entry in model.metadata_props if entry.key == "features"))
    onnx.helper.set_model_props(
        model, {"rtdic_version": "1", "features": json.dumps(ranges | {"order": [0, 0.5]})}
    )
    onnx.save(model, tmp_path / "narrow.onnx")
    with caplog.at_level(logging.WARNING, "rtdic"):
        choice = rtdic.choose_subsets(reference, POINTS, model=tmp_path / "narrow.onnx")
    assert not choice.in_range.any() and "outside the error model's range" in caplog.text
    assert np.mean(choice.size) > 1.2 * np.mean(rtdic.choose_subsets(reference, POINTS).size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": __file__}, "not an ONNX error model"),
        ({"target_sigma": 0}, "positive"),
        ({"noise": -1}, "grey levels"),
        ({"target_um": 1}, "needs a scale"),
        ({"target_sigma": 0.01, "subset": 31}, 'needs subset="auto"'),
    ],
)
def test_invalid_sizing_options_are_rejected(reference, options, message):
    with pytest.raises(rtdic.InputError, match=message):
        rtdic.Tracker(reference, POINTS, **options)


def test_the_model_metadata_has_the_released_keys():
    metadata = {entry.key: entry.value for entry in onnx.load(MODEL_PATH).metadata_props}
    assert metadata["rtdic_version"] == "1"
    assert list(json.loads(metadata["features"])) == [
        "order",
        "log pixels",
        "log leverage",
        "log guided over formula",
        "noise share of gradient",
        "noise share of Hessian",
        "noise share of Hessian across",
        "log noise over contrast",
    ]


def test_the_model_predicts_held_out_pattern_families():
    errors = []
    for seed, family in enumerate(patterns.HELD_OUT_FAMILIES * 2):
        rows = labels.make_rows(family, seed, 30, 240)
        features = Features(*(np.stack([rows[name]] * 2, axis=1) for name in ("ours", "formula")), None)
        errors.extend(np.abs(load_default_model().predict(features)[0][:, 0] / rows["scatter"] - 1))
    assert np.median(errors) < 0.07


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("name", planning.REAL_PATTERNS)
@pytest.mark.parametrize("exposure", planning.EXPOSURES[::2])
def test_predictions_are_accurate_on_real_patterns(name, exposure):
    np.testing.assert_allclose(
        planning.compare_on_real_pattern(name, *exposure, draw_count=30)[0], 1, atol=0.15
    )


def test_chosen_sizes_outperform_a_uniform_size_on_an_uneven_pattern():
    assert planning.compare_on_uneven_pattern("a worn edge")[0] < 0.7


def test_the_model_starts_no_telemetry(tmp_path):
    """onnxruntime's telemetry would write a device ID in the home directory, and a temporary file."""
    environment = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    code = "from rtdic.planning.error_model import load_default_model; load_default_model()"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["numba"]
