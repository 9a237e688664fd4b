"""Saving of a fitted calibration and its HTML report."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtdic.calibration import quality_checks
from rtdic.calibration.files import save_calibration
from rtdic.calibration.fit import Fit
from rtdic.disk import replace_atomically
from rtdic.errors import CalibrationError, InputError
from rtdic.recording.locking import check_inputs_are_kept, lock_output
from rtdic.reports import calibration_report


def check_output(path: Path, overwrite: bool) -> None:
    """Raise `InputError` if `path` cannot be written. Call this before the slow detection and fit."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a directory. Give --out the name of a file.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or add --overwrite.")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"Cannot write {path}: the directory {path.parent} is missing or read-only.")


def _get_report_path(path: Path) -> Path:
    return path.with_suffix(".report.html")


@contextmanager
def claim_outputs(path: Path, overwrite: bool, input_paths: Iterable[Path]) -> Iterator[None]:
    """Check and lock the calibration file `path` and its report. Neither may be one of `input_paths`."""
    check_output(path, overwrite)
    report_path = _get_report_path(path)
    check_inputs_are_kept([path, report_path], input_paths)
    with lock_output(path), lock_output(report_path):
        yield


@dataclass(frozen=True)
class SavedCalibration:
    """The summary rows and the warnings of a saved calibration, and the path of its report."""

    summary_rows: dict[str, str]
    warnings: list[str]
    report_path: Path


def save_fit(
    fit: Fit, path: Path, plane_view_name: str | None, extra_metadata: dict[str, Any]
) -> SavedCalibration:
    """Write the calibration to `path`, and its report beside it.

    For one camera, `plane_view_name` names the view in which the target lies on the specimen. If it is
    None, only the lens is saved.
    """
    summary_rows = calibration_report.summarize_fit(fit)
    warnings = quality_checks.list_warnings(fit)
    metadata = fit.to_metadata() | extra_metadata
    report_path = _get_report_path(path)
    try:
        if fit.is_stereo:
            save_calibration(path, fit.to_calibration(), metadata)
        elif plane_view_name is None:
            warnings.append("Only the lens is calibrated. To measure a flat specimen with it, add --plane.")
            save_calibration(path, fit.model.cameras[0], metadata | {"image_size_wh": fit.image_size})
        elif plane_view_name in fit.used_view_names:
            summary_rows["Plane"] = f"the target's face in {plane_view_name}"
            plane = fit.to_plane(fit.view_names.index(plane_view_name))
            save_calibration(path, plane, metadata | {"plane_view": plane_view_name})
        else:
            reason = dict(fit.rejected_views)[plane_view_name]
            raise CalibrationError(
                f"The view {plane_view_name} cannot define the plane, as {reason}. Give --plane another view."
            )
        html = calibration_report.render_report(f"Calibration {path.name}", fit, summary_rows, warnings)
        with replace_atomically(report_path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot write {report_path}: {error.strerror}.") from None
    return SavedCalibration(summary_rows, warnings, report_path)
