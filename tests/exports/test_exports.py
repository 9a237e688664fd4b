import csv
import json
import tracemalloc
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersGeneral import vtkWarpVector

import rtdic
from rtdic.errors import InputError
from rtdic.exports.export import export_recording
from rtdic.exports.mesh import find_complete_cells
from rtdic.exports.quantities import percent_encode
from rtdic.exports.selection import Selection
from rtdic.messaging.fields import select_reading_values
from rtdic.messaging.messages import Message
from tests.exports.readers import WITHOUT_STRAIN, export_csv, export_hdf5, export_paraview, export_to
from tests.exports.two_rig_recording import write_two_rig_recording
from tools.benchmarks.exports import JOBS
from tools.synthetic_recordings import (
    START_TIME,
    make_event_message,
    make_field_message,
    make_reading,
    write_recording,
)


def make_one_camera_message(frame):
    return make_field_message(
        frame, axis_count=2, unit="px", clock="frames", time=float(frame), **WITHOUT_STRAIN
    )


RECORDING_FACTORIES = {
    "re-zeroed": lambda path: write_recording(
        path, [make_field_message(frame, zero=3 if frame > 3 else 0) for frame in range(6)]
    ),
    "one camera": lambda path: write_recording(path, map(make_one_camera_message, range(4))),
    "large": lambda path: write_recording(path, [make_field_message(frame, (25, 25)) for frame in range(2)]),
    "directory": lambda path: write_recording(path, map(make_field_message, range(5)), rotate_mb=0.005),
    "version 1": lambda _: next(
        directory / "stored" / "version-1.mcap"
        for directory in Path(__file__).parents
        if directory.name == "tests"
    ),
}


@pytest.fixture(params=RECORDING_FACTORIES)
def recording_path(request, tmp_path):
    return RECORDING_FACTORIES[request.param](tmp_path / "run.mcap")


def get_columns(rows, names, unit):
    return rows[[f"{name} [{unit}]" for name in names]].to_numpy()


def test_field_csv_reads_back_exactly(recording_path, tmp_path):
    rows_by_frame = export_csv(recording_path, tmp_path / "out.csv", gauges=False).groupby("frame")
    for expected, (frame, rows) in zip(rtdic.read(recording_path), rows_by_frame, strict=True):
        axis_count = expected.position.shape[1]
        components = "uvw"[:axis_count]
        sigma_names = [f"{name}_sigma" for name in components]
        assert frame == expected.frame
        assert set(rows["zero"]) == {expected.zero}
        assert list(rows["status"]) == [rtdic.Status(code).name.lower() for code in expected.status]
        assert_array_equal(get_columns(rows, ("column", "row"), "px"), expected.points)
        assert_array_equal(get_columns(rows, "xyz"[:axis_count], expected.unit), expected.position)
        assert_array_equal(np.float32(get_columns(rows, components, expected.unit)), expected.displacement)
        assert_array_equal(np.float32(get_columns(rows, sigma_names, expected.unit)), expected.sigma)
        assert ("exx [1]" in rows) == bool(expected.strain)
        assert ("time [s]" in rows) == (expected.clock != "frames")
        if strain := expected.strain:
            assert_array_equal(np.float32(get_columns(rows, ("exx", "eyy", "exy"), "1")), strain.tensor)
            assert_allclose(get_columns(rows, ("major", "minor"), "1"), strain.principal, 1e-6)


def test_hdf5_has_every_field_with_the_positions_of_its_zero(recording_path, tmp_path):
    expected = list(rtdic.read(recording_path))
    with export_hdf5(recording_path, tmp_path / "out.h5") as file:
        fields = file["fields"]
        for name in ("frame", "time", "zero", "status", "displacement", "sigma", "zncc"):
            assert_array_equal(fields[name], [getattr(field, name) for field in expected])
        zero_indices = np.searchsorted(file["zeros/first_field"], fields["frame"], "right") - 1
        assert_array_equal(file["zeros/position"][:][zero_indices], [field.position for field in expected])
        assert_array_equal(file["points"], expected[0].points)
        assert_array_equal(
            file["gauges/length/strain"], [field.gauges["length"].value["strain"] for field in expected]
        )
        assert fields["displacement"].attrs["unit"] == expected[0].unit
        assert file.attrs["missing"] == ""
        assert json.loads(fields["status"].attrs["codes"])["3"] == "lost"
        if expected[0].strain:
            assert_array_equal(fields["strain"], [field.strain.tensor for field in expected])


def test_vtk_mesh_omits_points_without_a_position_and_can_be_warped(recording_path, tmp_path):
    # By point count. With 29 points, the missing one leaves three others in no quad.
    expected_cell_sizes = {24: [4] * 15, 29: [4] * 16 + [1] * 3, 624: [4] * 574}
    fields = list(rtdic.read(recording_path))
    frames = export_paraview(recording_path, tmp_path / "a&b.pvd")
    for expected, (time_step, grid) in zip(fields, frames, strict=True):
        point_data = grid.GetPointData()
        vectors = point_data.GetVectors()
        axis_count = expected.position.shape[1]
        indices = vtk_to_numpy(point_data.GetArray("point"))
        assert_array_equal(indices, np.flatnonzero(~np.isnan(expected.position[:, 0])))
        cell_sizes = [grid.GetCell(index).GetNumberOfPoints() for index in range(grid.GetNumberOfCells())]
        assert cell_sizes == expected_cell_sizes[len(indices)]
        assert time_step == pytest.approx(expected.time - fields[0].time, abs=1e-6)
        assert_array_equal(vtk_to_numpy(point_data.GetArray("status")), expected.status[indices])
        assert_array_equal(vtk_to_numpy(vectors)[:, :axis_count], expected.displacement[indices])
        assert vectors.GetInformation().Get(vectors.UNITS_LABEL()) == expected.unit
        assert grid.GetFieldData().GetAbstractArray("unit").GetValue(0) == expected.unit
        assert grid.GetFieldData().GetArray("time").GetValue(0) == expected.time
        if expected.strain:
            assert_array_equal(vtk_to_numpy(point_data.GetArray("strain")), expected.strain.tensor[indices])
        warped = vtkWarpVector()(grid)
        deformed = (expected.position + expected.displacement)[indices]
        assert_allclose(vtk_to_numpy(warped.GetPoints().GetData())[:, :axis_count], deformed)
        assert_allclose(warped.GetBounds()[:2], (np.nanmin(deformed[:, 0]), np.nanmax(deformed[:, 0])))


def test_vtk_has_vertices_for_scattered_points_and_increasing_time_steps(tmp_path, random):
    points = random.uniform(0, 500, (30, 2))
    times = [START_TIME, START_TIME, START_TIME - 1, START_TIME - 1]
    messages = [make_field_message(frame, points=points, time=time) for frame, time in enumerate(times)]
    recording_path = write_recording(tmp_path / "run.mcap", messages)
    time_steps, grids = zip(*export_paraview(recording_path, tmp_path / "out.pvd"), strict=True)
    assert np.all(np.diff(time_steps) > 0)
    assert grids[0].GetNumberOfCells() == 29


def test_readings_of_frames_without_a_field_are_exported_with_exact_times(tmp_path):
    messages = [
        message if frame % 4 == 0 else Message("reading", select_reading_values(message.values))
        for frame, message in enumerate(map(make_field_message, range(9)))
    ]
    messages.append(make_event_message("fault", "error", "Broken."))
    recording_path = write_recording(tmp_path / "run.mcap", messages)

    rows = export_csv(recording_path, tmp_path / "out.csv")
    assert list(rows["time [s]"]) == [START_TIME + frame / 25 for frame in range(9)]
    assert pd.to_datetime(rows["time [UTC]"])[1] == pd.Timestamp("2027-01-15T08:00:00.040001Z")
    expected_strains = [np.nan if frame == 2 else frame / 3000 for frame in range(9)]
    assert_array_equal(rows["length.strain [1]"], expected_strains)
    assert list(rows["length.status"][1:4]) == ["valid", "lost", "valid"]
    assert rows["load.value [kN]"][7] == 1
    with export_hdf5(recording_path, tmp_path / "out.h5", first=1, last=8, every=2) as file:
        assert list(file["readings/frame"]) == [1, 3, 5, 7]
        assert list(file["fields/frame"]) == [4]
        assert list(file["events/text"].asstr()) == ["Broken."]
    with pytest.raises(InputError, match=r"no field in that range\. It ends at frame 8"):
        export_to(recording_path, tmp_path / "none.pvd", first=5, last=7)


def test_changed_gauges_units_and_strain_measure_are_labelled_correctly(tmp_path):
    resumed_message = make_field_message(
        1,
        strain_measure="hencky",
        gauges={"new": make_reading(u=2.0)},
        channels={"load": make_reading(unit="N", value=5.0)},
    )
    messages = [make_field_message(0), resumed_message, make_field_message(3, **WITHOUT_STRAIN)]
    recording_path = write_recording(tmp_path / "run.mcap", messages)

    rows = export_csv(recording_path, tmp_path / "out.csv")
    assert_array_equal(rows["new.u [1]"], [np.nan, 2, np.nan])
    assert_array_equal(rows["load.value [kN]"], [0, np.nan, 3 / 7])
    row_lengths = {len(row) for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())}
    assert row_lengths == {rows.shape[1]}
    with export_hdf5(recording_path, tmp_path / "out.h5") as file:
        assert list(file["gauges/new/status"]) == [255, 0, 255]
        assert_array_equal(file["channels/load/value [N]"], [np.nan, 5, np.nan])
        converted_strain = list(rtdic.read(recording_path))[1].strain.to("green-lagrange")
        assert_allclose(file["fields/strain"][1], converted_strain.tensor, 1e-6)
        assert np.isnan(file["fields/strain"][2]).all()


def test_intermittent_temperature_does_not_shift_other_columns(tmp_path):
    temperatures = dict.fromkeys(("temperature", "temperature_sigma"), np.full(30, 21.5, np.float32))
    messages = [make_field_message(0, **temperatures), make_field_message(1)]
    messages.append(make_field_message(2, **temperatures))
    recording_path = write_recording(tmp_path / "run.mcap", messages)
    expected_exx = np.float32([field.strain.tensor[0, 0] for field in rtdic.read(recording_path)])

    first_point_rows = export_csv(recording_path, tmp_path / "all.csv", gauges=False)[::30]
    assert_array_equal(first_point_rows["temperature [degC]"], [21.5, np.nan, 21.5])
    assert_array_equal(np.float32(first_point_rows["exx [1]"]), expected_exx)

    selection = Selection(recording_path, first=1)
    export_recording(selection, tmp_path / "late.csv", gauges=False)
    assert_array_equal(np.float32(pd.read_csv(tmp_path / "late.csv")["exx [1]"][::30]), expected_exx[1:])
    assert selection.omissions == [
        "Temperature is absent from the first exported field, so it is omitted. Export it with --first 2."
    ]


def test_several_rigs_export_seams_calibrations_and_separate_meshes(tmp_path):
    recording_path = write_two_rig_recording(tmp_path / "run.mcap")
    assert list(export_csv(recording_path, tmp_path / "out.csv")["seams.sigmas []"]) == [1.5] * 4
    with export_hdf5(recording_path, tmp_path / "out.h5") as file:
        rigs = json.loads(file.attrs["rigs"])
    assert list(rigs) == ["near", "far"]
    assert list(rigs["far"]) == ["calibration", "rotation", "translation"]
    assert rigs["far"]["translation"] == [0, 0, -600]
    assert rigs["far"]["calibration"]["K1"][0][0] == 3500
    _, grid = export_paraview(recording_path, tmp_path / "out.pvd")[0]
    assert grid.GetNumberOfCells() == 2 * 9 * 9


def test_gauge_names_are_escaped_and_stay_distinct(tmp_path):
    names = ["=1+1", "'=1+1", "@a", "a/b", "a%2Fb", ".", "..", "", 'a,"b', "a;=1", "<&>", "µ\n\0", "a.u"]
    expected = list(range(len(names)))
    gauges = {name: make_reading(u=float(index)) for index, name in enumerate(names)}
    message = make_field_message(0, gauges=gauges, channels={}, source="=cmd,.png")
    recording_path = write_recording(tmp_path / "run.mcap", [message])

    rows = export_csv(recording_path, tmp_path / "out.csv")
    assert list(rows.filter(like=".u [1]").iloc[0]) == expected
    assert rows["image"][0] == "'=cmd,.png"
    assert not any(name[0] in "=+-@" or ";" in name for name in rows)
    with export_hdf5(recording_path, tmp_path / "out.h5") as file:
        values = {unquote(name): group["u"][0] for name, group in file["gauges"].items()}
    assert [values[name or "%"] for name in names] == expected
    [(_, grid)] = export_paraview(recording_path, tmp_path / "out.pvd")
    arrays = [grid.GetFieldData().GetArray(f"{percent_encode(name, ';')}.u [1]") for name in names]
    assert [array.GetValue(0) for array in arrays] == expected


@given(st.text("%25Ff/;\n\0é") | st.text())
def test_percent_encoding_is_reversible(name):
    encoded_name = percent_encode(name, "/")
    assert unquote(encoded_name) == name
    assert encoded_name.isprintable()
    assert "/" not in encoded_name


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1).map(list))
def test_complete_cells_are_the_squares_that_have_all_corners(nodes):
    squares = [((x, y), (x, y + 1), (x + 1, y + 1), (x + 1, y)) for x, y in nodes]
    cells = find_complete_cells(3.0 * np.array(nodes) + 1, 3)
    actual = [tuple(nodes[index] for index in cell) for cell in cells]
    assert sorted(actual) == sorted(square for square in squares if set(square) <= set(nodes))


def read_directory_tree(directory):
    return {path: None if path.is_dir() else path.read_bytes() for path in directory.rglob("*")}


class InterruptedSelection(Selection):
    def iterate_messages(self, *kinds):
        yield from super().iterate_messages(*kinds)
        raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["out.csv", "out.h5", "out.pvd"])
def test_keyboard_interrupt_leaves_the_directory_unchanged(tmp_path, name):
    recording_path = write_recording(tmp_path / "run.mcap", map(make_field_message, range(4)))
    export_to(recording_path, tmp_path / name, last=0)
    expected = read_directory_tree(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        export_recording(InterruptedSelection(recording_path), tmp_path / name, overwrite=True)
    assert read_directory_tree(tmp_path) == expected


def test_overwrite_is_required_and_replaces_only_an_export(tmp_path):
    recording_path = write_recording(tmp_path / "run.h5", map(make_field_message, range(4)))
    with pytest.raises(InputError, match="the recording itself"):
        export_recording(Selection(recording_path), recording_path, overwrite=True)
    output_path = export_to(recording_path, tmp_path / "out.pvd")
    with pytest.raises(InputError, match="add --overwrite"):
        export_to(recording_path, output_path)
    export_recording(Selection(recording_path, last=0), output_path, overwrite=True)
    frames_directory = tmp_path / "out_frames"
    assert [path.name for path in frames_directory.iterdir()] == ["frame_000000.vtu"]
    (frames_directory / "notes.txt").touch()
    with pytest.raises(InputError, match="not part of an export"):
        export_recording(Selection(recording_path), output_path, overwrite=True)


@pytest.fixture(scope="module")
def short_and_long_recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lengths")
    messages = [make_field_message(frame, (30, 40)) for frame in range(80)]
    return [write_recording(directory / f"{count}.mcap", messages[:count]) for count in (8, 80)]


def measure_peak_memory(job, recording_path):
    tracemalloc.start()
    try:
        job(recording_path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("job_name", [name for name in JOBS if name != "reading alone"])
def test_fields_do_not_accumulate_in_memory(short_and_long_recordings, job_name):
    short_path, long_path = short_and_long_recordings
    JOBS[job_name](short_path)  # Imports must not count towards the first peak.
    short_peak = measure_peak_memory(JOBS[job_name], short_path)
    long_peak = measure_peak_memory(JOBS[job_name], long_path)
    assert long_peak - short_peak < long_path.stat().st_size / 4
