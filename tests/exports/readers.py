"""Helpers that export a recording and open the result with the library that users read it with."""

from xml.etree import ElementTree

import h5py
import pandas as pd
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

from rtdic.exports.export import export_recording
from rtdic.exports.selection import Selection

WITHOUT_STRAIN = dict.fromkeys(("strain", "strain_sigma", "strain_measure", "strain_gauge_size"))


def export_to(recording_path, output_path, gauges=None, **frame_range):
    export_recording(Selection(recording_path, **frame_range), output_path, gauges)
    return output_path


def export_csv(recording_path, output_path, gauges=None):
    return pd.read_csv(export_to(recording_path, output_path, gauges))


def export_hdf5(recording_path, output_path, **frame_range):
    return h5py.File(export_to(recording_path, output_path, **frame_range))


def export_paraview(recording_path, output_path):
    """Return the (time step, grid) of each frame."""
    frames = []
    for entry in ElementTree.parse(export_to(recording_path, output_path)).iter("DataSet"):
        reader = vtkXMLUnstructuredGridReader(file_name=str(output_path.parent / entry.get("file")))
        reader.Update()
        frames.append((float(entry.get("timestep")), reader.GetOutput()))
    return frames
