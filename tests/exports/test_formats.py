"""The names in exported files, which users' scripts depend on. They must never change."""

import json

import h5py
import numpy as np
import pytest

import rtdic
from tests.exports.readers import WITHOUT_STRAIN, export_hdf5, export_paraview, export_to
from tools.synthetic_recordings import make_event_message, make_field_message, write_recording

STATUS_CODES = {
    "0": "valid",
    "1": "out_of_view",
    "2": "no_texture",
    "3": "lost",
    "4": "mismatch",
    "5": "no_stereo_match",
    "6": "saturated",
    "7": "outside_region",
    "8": "camera_moved",
    "9": "not_rigid",
    "10": "no_frame",
    "255": "absent",
}


@pytest.fixture
def recording_path(tmp_path):
    """A recording with every optional quantity."""
    temperatures = np.ones(30, np.float32)
    field = make_field_message(0, source="a.png", temperature=temperatures, temperature_sigma=temperatures)
    return write_recording(tmp_path / "run.mcap", [field, make_event_message("fault", "error", "Failed.")])


def read_csv_header(recording_path, gauges):
    output_path = export_to(recording_path, recording_path.with_suffix(".csv"), gauges)
    return output_path.read_bytes().decode().split("\r\n")[0]


def test_field_csv_columns(recording_path):
    assert read_csv_header(recording_path, gauges=False) == (
        "frame,time [s],time [UTC],zero,point,column [px],row [px],x [mm],y [mm],z [mm],status,"
        "u [mm],v [mm],w [mm],u_sigma [mm],v_sigma [mm],w_sigma [mm],zncc [1],column_now [px],row_now [px],"
        "temperature [degC],temperature_sigma [degC],exx [1],eyy [1],exy [1],"
        "exx_sigma [1],eyy_sigma [1],exy_sigma [1],major [1],minor [1],von_mises [1],strain_measure"
    )


@pytest.mark.parametrize(("clock", "time_columns"), [("frames", ""), ("seconds", "time [s],")])
def test_field_csv_columns_of_one_camera(tmp_path, clock, time_columns):
    field = make_field_message(0, axis_count=2, unit="px", clock=clock, **WITHOUT_STRAIN)
    assert read_csv_header(write_recording(tmp_path / "run.mcap", [field]), gauges=False) == (
        f"frame,{time_columns}zero,point,column [px],row [px],x [px],y [px],status,"
        "u [px],v [px],u_sigma [px],v_sigma [px],zncc [1],column_now [px],row_now [px]"
    )


def test_gauge_csv_columns(recording_path):
    assert read_csv_header(recording_path, gauges=True) == (
        "frame,time [s],time [UTC],zero,image,length.strain [1],length.strain_sigma [1],length.status,"
        "load.value [kN],load.value_sigma [kN],load.status"
    )


def test_hdf5_datasets_and_attributes(recording_path, tmp_path):
    datasets = {}

    def describe_dataset(name, item):
        if isinstance(item, h5py.Dataset):
            datasets[name] = (item.dtype.name, *sorted(item.attrs))

    with export_hdf5(recording_path, tmp_path / "out.h5") as file:
        file.visititems(describe_dataset)
        assert sorted(file.attrs) == [
            "calibration",
            "config",
            "missing",
            "rigs",
            "rtdic_export",
            "strain_gauge_size",
            "strain_measure",
            "unit",
            "versions",
        ]
        assert file.attrs["rtdic_export"] == 1
        assert list(file["fields/strain"].attrs["components"]) == ["exx", "eyy", "exy"]
        assert json.loads(file["fields/status"].attrs["codes"]) == STATUS_CODES
    quantity = ("float32", "components", "unit")
    assert datasets == {
        "points": ("float64", "unit"),
        "zeros/frame": ("int64",),
        "zeros/first_field": ("int64",),
        "zeros/position": ("float64", "unit"),
        "fields/time": ("float64", "clock", "unit"),
        "fields/frame": ("int64",),
        "fields/zero": ("int64",),
        "fields/dropped": ("int64",),
        "fields/source": ("object",),
        "fields/skew": ("float64", "unit"),
        "fields/status": ("uint8", "codes"),
        "fields/displacement": quantity,
        "fields/sigma": quantity,
        "fields/zncc": quantity,
        "fields/pixels": quantity,
        "fields/temperature": quantity,
        "fields/temperature_sigma": quantity,
        "fields/strain": quantity,
        "fields/strain_sigma": quantity,
        "fields/major": quantity,
        "fields/minor": quantity,
        "fields/von_mises": quantity,
        "readings/time": ("float64", "clock", "unit"),
        "readings/frame": ("int64",),
        "readings/zero": ("int64",),
        "readings/dropped": ("int64",),
        "gauges/length/strain": ("float64", "unit"),
        "gauges/length/strain_sigma": ("float64", "unit"),
        "gauges/length/status": ("uint8", "codes"),
        "channels/load/value": ("float64", "unit"),
        "channels/load/value_sigma": ("float64", "unit"),
        "channels/load/status": ("uint8", "codes"),
        "events/time": ("float64", "clock", "unit"),
        "events/type": ("object",),
        "events/severity": ("object",),
        "events/text": ("object",),
        "events/details": ("object",),
    }


def test_every_status_has_an_exported_name():
    assert [str(status.value) for status in rtdic.Status] + ["255"] == list(STATUS_CODES)


def get_array_names(data):
    return [data.GetArrayName(index) for index in range(data.GetNumberOfArrays())]


def test_vtk_array_names(recording_path, tmp_path):
    [(_, grid)] = export_paraview(recording_path, tmp_path / "out.pvd")
    assert (tmp_path / "out_frames" / "frame_000000.vtu").is_file()
    assert grid.GetPoints().GetData().GetName() == "position"
    assert get_array_names(grid.GetPointData()) == [
        "status",
        "point",
        "displacement",
        "sigma",
        "zncc",
        "pixels",
        "temperature",
        "temperature_sigma",
        "strain",
        "strain_sigma",
        "major",
        "minor",
        "von_mises",
    ]
    assert get_array_names(grid.GetFieldData()) == [
        "TimeValue",
        "time",
        "frame",
        "zero",
        "length.strain [1]",
        "length.strain_sigma [1]",
        "length.status",
        "load.value [kN]",
        "load.value_sigma [kN]",
        "load.status",
        "rtdic_export",
        "unit",
        "clock",
        "strain_measure",
    ]
    for name, expected in {"displacement": ["u", "v", "w"], "strain": ["exx", "eyy", "exy"]}.items():
        assert [grid.GetPointData().GetArray(name).GetComponentName(index) for index in range(3)] == expected
