"""The region and the noise from which a run is planned."""

import re
from contextlib import closing

import cv2
import numpy as np
import pytest

from rtdic.config.loading import make_config
from rtdic.config.sources import Simulator
from rtdic.planning.sizing import resolve_noise
from rtdic.sources.interfaces import Frame
from rtdic.sources.simulator import SimulatedTest
from rtdic.workflows.plan_evaluation import evaluate_plan
from rtdic.workflows.rig_plan import RigPlan
from rtdic.workflows.rig_source import RigSource


def get_planned_points(region):
    source = {"kind": "simulator", "width": 256, "height": 192}
    config = make_config({"source": source, "region": region, "correlation": {"subset": 21}})
    with closing(RigSource(config)) as rig:
        return {tuple(point) for point in RigPlan(config, rig).plan.layout.points.tolist()}


def test_a_hole_without_an_outline_is_cut_from_the_pattern():
    on_pattern = get_planned_points({})
    assert on_pattern < get_planned_points({"from_pattern": False})
    in_hole = {(x, y) for x, y in on_pattern if 100 <= x <= 140 and 80 <= y <= 110}
    assert in_hole and get_planned_points({"holes": [[100, 80, 140, 110]]}) == on_pattern - in_hole


@pytest.mark.parametrize("static_frames", [0, 1, 3])
def test_motion_since_an_earlier_reference_is_not_noise(producer, make_bench, random, static_frames):
    scene = SimulatedTest(Simulator(width=256, height=192, noise=0)).read(0).images[0]

    def render_image(shift):
        noisy_image = np.roll(scene, shift, axis=1) + random.normal(0, 2, scene.shape)
        return noisy_image.round().clip(0, 255).astype("u1")

    make_bench([[render_image(7)] * 2 for _ in range(50)], 20)
    source = {"kind": "cameras", "producers": str(producer), "left": "L100"}
    config = make_config({"source": source, "planning": {"static_frames": static_frames}})
    reference = render_image(0)
    with closing(RigSource(config, reference=Frame(0, 0.0, (reference,)))) as rig:
        noise = resolve_noise(reference, rig.estimate_noise((reference,), 0))
    assert noise.variance**0.5 == pytest.approx(2, rel=0.2)


def test_strain_since_an_earlier_reference_is_not_in_the_noise_floor(producer, make_bench, random):
    reference = SimulatedTest(Simulator(width=256, height=192)).read(0).images[0]
    gripped = cv2.warpAffine(
        reference, np.array([[1.01, 0, -1], [0, 1, 0]]), (256, 192), flags=cv2.INTER_CUBIC
    )
    make_bench([[(gripped + random.normal(0, 2, gripped.shape)).clip(0, 255)] * 2 for _ in range(50)], 20)
    source = {"kind": "cameras", "producers": str(producer), "left": "L100"}
    config = make_config({"source": source, "planning": {"static_frames": 2}})
    noise_floor_text = evaluate_plan(config, None, Frame(0, 0.0, (reference,))).facts["Noise floor, spatial"]
    assert (
        noise_floor_text.endswith("over 2 frames") and float(re.search(r"[\d.]+", noise_floor_text)[0]) < 0.02
    ), noise_floor_text
