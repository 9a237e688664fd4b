"""Accuracy on the public image sets of the DIC Challenge, in the directory that RTDIC_DATA names."""

import os
from pathlib import Path

import numpy as np

import rtdic
from rtdic.sources.file_sequences import list_images
from rtdic.sources.images import read_image

DATA_DIRECTORY = Path(os.environ.get("RTDIC_DATA", Path(__file__).parents[3] / "shared" / "data"))
SAMPLE14_ROI = (40, 40, 2000, 550)

# The star pattern moves sinusoidally in v. Its period grows linearly from the first column to the last.
_STAR_AMPLITUDE = 0.5  # px
_STAR_MIN_PERIOD = 10  # px
_STAR_MAX_PERIOD = 150  # px
_STAR_LAST_COLUMN = 1999
_STAR_CENTRE_ROW = 250


def read_image_set(relative_directory):
    return [read_image(path) for path in list_images(DATA_DIRECTORY / relative_directory)]


def measure_sample12():
    """Return the valid fraction, and for u and v the worst frame's median difference from DICe, in px."""
    reference, *deformed_images = read_image_set("2d-challenge-sample12-open-hole/images")
    paths = sorted(DATA_DIRECTORY.glob("2d-challenge-sample12*/peer_dice/DICe_solution_*.txt"))
    # The columns are x, y, u and v.
    solutions = [
        np.loadtxt(path, delimiter=",", comments=("*", "COORDINATE"))
        for path in paths[-len(deformed_images) :]
    ]
    tracker = rtdic.Tracker(reference, solutions[0][:, :2], subset=27, order=1)
    differences = np.array(
        [
            tracker.track(image).displacement - solution[:, 2:4]
            for image, solution in zip(deformed_images, solutions, strict=True)
        ]
    )
    return np.isfinite(differences).mean(), np.nanmedian(np.abs(differences), axis=1).max(axis=0)


def measure_sample5():
    """Return the valid fraction, and the mean displacement of the frames that moved by 0 and by 0.1 px."""
    reference, *deformed_images = read_image_set("2d-challenge-sample5/images")
    points = rtdic.grid(reference.shape, 25, (40, 40, 470, 470))
    tracker = rtdic.Tracker(reference, points, subset=35, order=1)
    displacements = np.array([tracker.track(image).displacement for image in deformed_images])
    return np.isfinite(displacements).mean(), np.nanmean(displacements, axis=1)


def track_fracture_sequence():
    """Return the fields of the 16-bit fracture sequence."""
    reference, *deformed_images = read_image_set("2d-fracture-16bit/sequence")
    points = rtdic.grid(reference.shape, 10, (320, 120, 760, 1100))
    tracker = rtdic.PlanarTracker(reference, None, points, subset=31, order=1)
    return [tracker.track(image) for image in deformed_images]


def read_sample14_truth(points):
    """Return the true u in px and exx in microstrain at `points`. Each is (3, N), for L1, L3 and L5."""
    table = np.loadtxt(DATA_DIRECTORY / "2d-challenge-sample14/command.csv", delimiter=",")
    rows = table[points[:, 0].astype(int)]
    return rows[:, 1::2].T, rows[:, 2::2].T


def measure_sample14(subset, order, window, step=5):
    """For L1, L3 and L5, yield the valid fraction and the RMS errors of u in px and exx in microstrain."""
    reference, *deformed_images = read_image_set("2d-challenge-sample14/images")
    points = rtdic.grid(reference.shape, step, SAMPLE14_ROI)
    true_u, true_exx = read_sample14_truth(points)
    for index, image in enumerate(deformed_images):
        field = rtdic.PlanarTracker(reference, None, points, subset, order).track(image)
        strain = rtdic.SurfaceStrain(field, window, subset).measure(field)
        u_error = field.displacement[:, 0] - true_u[index]
        exx_error = 1e6 * strain.tensor[:, 0] - true_exx[index]
        yield field.valid.mean(), np.sqrt(np.nanmean(u_error**2)), np.sqrt(np.nanmean(exx_error**2))


def measure_star(subset, order):
    """Return in px the period at which 10% of the amplitude is lost, and the scatter of u (truly 0)."""
    reference, image = read_image_set("2d-challenge-star/images")
    x = np.arange(30, 1970)
    points = np.column_stack([x, np.full_like(x, _STAR_CENTRE_ROW)])
    match = rtdic.Tracker(reference, points, subset, order).track(image)
    x = x[match.valid]
    u, v = match.displacement[match.valid].T
    smoothed_v = np.polynomial.Polynomial.fit(x, v, 12)(x)
    cutoff_column = x[np.argmax(smoothed_v >= 0.9 * _STAR_AMPLITUDE)]
    period = _STAR_MIN_PERIOD + (_STAR_MAX_PERIOD - _STAR_MIN_PERIOD) * cutoff_column / _STAR_LAST_COLUMN
    return period, np.std(u[x > 1000])


def report():
    if not DATA_DIRECTORY.is_dir():
        yield f"skipped: the image sets are not at {DATA_DIRECTORY}"
        return
    valid, (u, v) = measure_sample12()
    yield f"Sample 12, subset 27: {valid:.1%} valid, median from DICe in the worst frame {u:.4f}, {v:.4f} px"
    valid, means = measure_sample5()
    yield f"Sample 5, subset 35: {valid:.1%} valid, means {means.round(4).tolist()} px"
    yield "fracture sequence, valid by frame: " + ", ".join(
        f"{field.valid.mean():.1%}" for field in track_fracture_sequence()
    )
    for subset, order, window in ((31, 1, 9), (41, 1, 9), (71, 2, 9)):
        for name, (valid, u, exx) in zip(
            ("L1", "L3", "L5"), measure_sample14(subset, order, window), strict=True
        ):
            yield (
                f"Sample 14 {name}, subset {subset}, order {order}, window {window} x 5 px: "
                f"{valid:.1%} valid, u {u:.4f} px, exx {exx:.0f} microstrain"
            )
    for subset, order in ((11, 1), (15, 1), (21, 1), (21, 2), (31, 2)):
        period, noise = measure_star(subset, order)
        yield f"star, subset {subset}, order {order}: resolution {period:.0f} px, scatter {noise:.4f} px"
