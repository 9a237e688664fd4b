"""The command `rtdic analyse`, which converts its options to a config and runs it offline."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rtdic import defaults
from rtdic.cli.options import Overwrite, WorkerCount, omit_none
from rtdic.errors import InputError


def _is_recording(path: Path) -> bool:
    """Return whether `path` is an MCAP file, or a directory of numbered MCAP files."""
    return path.suffix.lower() == ".mcap" or (path.is_dir() and any(path.glob("[0-9]*.mcap")))


def _create_source_section(left: Path, right: Path | None, frame_rate: float | None) -> dict[str, Any]:
    if right is not None or not _is_recording(left):
        return omit_none(kind="files", left=left, right=right, frame_rate=frame_rate)
    from rtdic.recording.playback import Playback

    is_stereo = Playback(left).run.get("right") is not None
    return {"kind": "recording", "path": left, "stereo": is_stereo}


def _parse_roi(text: str | None) -> list[int] | None:
    """Return the integers in `text`. The config checks their count and range."""
    if text is None:
        return None
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise InputError(f"--roi must be four integers, X0,Y0,X1,Y1, not {text!r}.") from None


def _parse_integer_or_keyword(text: str) -> int | str:
    """Return `text` as an integer if it is one. The config rejects any keyword except "auto"."""
    return int(text) if text.isdecimal() else text


def analyse_images(
    left: Annotated[
        Path, Option(metavar="SRC", help="Camera 1: a directory, a quoted glob, a video or a recording.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The MCAP file to write.")],
    right: Annotated[
        Path | None, Option(metavar="SRC", help="Camera 2: a directory, a quoted glob or a video.")
    ] = None,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="A stereo calibration, or the calibration of one camera.")
    ] = None,
    second_file: Annotated[
        Path | None, Option(metavar="FILE", help="The second file of a calibration that has two files.")
    ] = None,
    units: Annotated[
        str | None,
        Option(metavar="UNIT", help="The length unit of a calibration that has none: mm, cm, m, um or in."),
    ] = None,
    scale: Annotated[
        float | None, Option(metavar="MM", help="The image scale in mm per px, for one camera.")
    ] = None,
    distance: Annotated[
        float | None,
        Option(metavar="MM", help="The distance in mm to a rigid specimen, for 3D motion from one camera."),
    ] = None,
    focal_mm: Annotated[
        float | None, Option(metavar="MM", help="The focal length in mm, if there is no calibration.")
    ] = None,
    pixel_um: Annotated[
        float | None, Option(metavar="UM", help="The pixel pitch in micrometres, if there is no calibration.")
    ] = None,
    natural: Annotated[
        int | None, Option(metavar="N", help="Use N points on natural texture instead of a grid.")
    ] = None,
    target_thickness: Annotated[
        float | None,
        Option(metavar="MM", help="The thickness in mm of the target that defined a calibrated plane."),
    ] = None,
    roi: Annotated[
        str | None, Option(metavar="X0,Y0,X1,Y1", help="The inclusive bounds of the subset centres, in px.")
    ] = None,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="An image that is non-zero on the specimen.")
    ] = None,
    subset: Annotated[str, Option(metavar="N", help="The subset width in px (odd), or auto.")] = "auto",
    order: Annotated[str, Option(metavar="N", help="The shape function's order: 0, 1, 2 or auto.")] = "auto",
    target_px: Annotated[
        float | None, Option(metavar="PX", help="Choose the subset sizes for this scatter, in px.")
    ] = None,
    target_um: Annotated[
        float | None, Option(metavar="UM", help="Choose the subset sizes for this scatter, in micrometres.")
    ] = None,
    static_frames: Annotated[
        int, Option(metavar="N", help="The number of static frames after the first, to measure the noise.")
    ] = 0,
    step: Annotated[
        int, Option(metavar="N", help="The distance between grid points, in px.")
    ] = defaults.GRID_STEP,
    shape: Annotated[str, Option(metavar="square|circle", help="The subset shape.")] = defaults.SUBSET_SHAPE,
    prefilter: Annotated[
        float, Option(metavar="PX", help="The sigma of a Gaussian blur, in px. 0 disables it.")
    ] = defaults.PREFILTER_SIGMA,
    references: Annotated[
        str, Option(metavar="KIND", help="The reference strategy: incremental, fixed or every-frame.")
    ] = defaults.REFERENCE_STRATEGY,
    strain_window: Annotated[
        int, Option(metavar="N", help="The width of the strain window, in grid points (odd).")
    ] = defaults.STRAIN_WINDOW,
    frame_rate: Annotated[
        float | None, Option(metavar="HZ", help="The frame rate in Hz, from which frame times are computed.")
    ] = None,
    workers: WorkerCount = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure every frame of saved images. The first frame is the reference. No network port is opened."""
    bounds = _parse_roi(roi)
    sections = omit_none(
        source=_create_source_section(left, right, frame_rate),
        geometry=omit_none(
            calibration=calibration,
            second_file=second_file,
            units=units,
            scale=scale,
            target_thickness=target_thickness,
            focal_mm=focal_mm,
            pixel_um=pixel_um,
        ),
        grid=omit_none(roi=bounds, step=step, natural=natural),
        groups=None if distance is None else {"specimen": {"distance": distance}},
        region=omit_none(mask=mask),
        planning=omit_none(target_px=target_px, target_um=target_um, static_frames=static_frames),
        strain={"window": strain_window},
        correlation={
            "subset": _parse_integer_or_keyword(subset),
            "order": _parse_integer_or_keyword(order),
            "shape": shape,
            "prefilter": prefilter,
            "references": references,
        },
        pipeline=omit_none(workers=workers),
        stream={"enabled": False},
        metrics={"enabled": False},
        dashboard={"enabled": False},
        recording={"path": out, "overwrite": overwrite},
    )
    from rtdic.cli.terminal import run_in_terminal
    from rtdic.config.draft import Draft

    run_in_terminal(Draft(sections))
