"""Resuming the state of two rigs that the release at commit abd109b saved. See tests/test_stored_files.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rtdic
from rtdic import rig_offset
from rtdic.simulation.cylinder import Cylinder
from rtdic.simulation.tensile import compute_load
from tests.support import run_command
from tools.benchmarks.rigs import compute_stitched_truth, compute_vector_rms

STORED = Path(__file__).parents[1] / "stored" / "state-1-rigs"
ZERO_FRAME = 20
CYCLE = 8


def test_a_saved_state_of_several_rigs_resumes_on_its_zero(tmp_path):
    directory = shutil.copytree(STORED, tmp_path / "rig")
    result = run_command(
        "run", directory / "rig.toml", "--resume", "--frames", 6, "--out", tmp_path / "run.mcap"
    )
    assert result.returncode == 0 and f"re-zeroed at frame {ZERO_FRAME}" in result.stdout, result.stderr
    fields = list(rtdic.read(tmp_path / "run.mcap"))
    assert len(fields) == 6 and fields[0].frame > 31
    assert {field.zero for field in fields} == {ZERO_FRAME}

    scenes = [Cylinder((280, 140), 0, bearing) for bearing in (0, 45)]
    field = max(
        fields, key=lambda field: (field.valid.sum() > 250, field.frame % CYCLE != ZERO_FRAME % CYCLE)
    )
    assert field.valid.sum() > 250 and set(rig_offset.get_rig_indices(field.points[field.valid])) == {0, 1}
    displacement = compute_stitched_truth(scenes, field.points, compute_load(field.frame, CYCLE))[1]
    zero_displacement = compute_stitched_truth(scenes, field.points, compute_load(ZERO_FRAME, CYCLE))[1]
    assert compute_vector_rms((field.displacement + zero_displacement - displacement)[field.valid]) < 0.025

    def get_chord_length(frame):
        ends = compute_stitched_truth(
            scenes, np.array([(140, 70), (rig_offset.RIG_OFFSET_PX + 140, 70)]), compute_load(frame, CYCLE)
        )
        return np.linalg.norm(np.diff(np.add(*ends), axis=0))

    elongation = get_chord_length(field.frame) - get_chord_length(ZERO_FRAME)
    assert field.gauges["chord"].value["elongation"] == pytest.approx(elongation, abs=0.04)
