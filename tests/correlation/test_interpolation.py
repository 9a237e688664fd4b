import ctypes
import mmap
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rtdic.correlation import simd
from rtdic.correlation.matcher import Matcher
from rtdic.correlation.reference import subsets
from rtdic.correlation.simd import WIDTH
from rtdic.correlation.solver import interpolation
from rtdic.correlation.solver.interpolation import prepare_coefficients
from rtdic.correlation.solver.sampling import MAX_SHEAR, SAMPLE_GAIN, sample_subset
from rtdic.planning.checks import make_layout
from rtdic.simulation.speckle import Speckle, photograph
from tests.correlation import float64_model
from tests.support import compute_rms, make_rotation_matrix

IMAGE = np.random.default_rng(0).integers(0, 256, (150, 300), np.uint8)


@numba.njit
def _prepare_and_sample(spline, records, warp, out, template):
    prepare_coefficients(spline, 0.0, spline.width - 1.0, 0.0, spline.height - 1.0)
    sample_subset(spline, records[0], warp, out, template)


def sample_intensities(spline, centre, size, warp):
    reference = Matcher(IMAGE, make_layout(IMAGE, [centre], size, 1))._tracked_points.first
    out = simd.allocate_aligned(subsets.count_runs(reference.subsets)[0] * WIDTH)
    _prepare_and_sample(spline, reference.subsets, np.array(warp, float), out, reference.template)
    return out / SAMPLE_GAIN


def compute_spline_error(image, prefilter, warp):
    spline = interpolation.attach_image(interpolation.allocate_spline(image.shape, prefilter), image, 0)
    samples = np.hstack(sample_intensities(spline, (130, 70), 35, warp).reshape(-1, 35, WIDTH))[:, :35]
    y, x = np.mgrid[-17:18, -17:18]
    u, v = np.tensordot(warp, float64_model.evaluate_basis(x, y), 1)
    return samples - float64_model.make_interpolator(image, prefilter)(130 + x + u, 70 + y + v)


@pytest.mark.parametrize(
    "gradient",
    [
        np.eye(2),
        np.diag([1.05, 0.97]),
        make_rotation_matrix(4),
        make_rotation_matrix(90),
        1.8 * make_rotation_matrix(200),
    ],
)
@pytest.mark.parametrize(("image", "prefilter"), [(IMAGE, 0.0), (IMAGE.astype(np.uint16) * 257, 1.1)])
def test_every_path_gives_the_exact_spline(gradient, image, prefilter):
    """The gradients select the contiguous, two-group and scattered code paths."""
    warp = np.column_stack([(-3.37, 2.81), gradient - np.eye(2), [(2e-3, -1e-3, 3e-3), (1e-3, 2e-3, -2e-3)]])
    np.testing.assert_allclose(compute_spline_error(image, prefilter, warp), 0, atol=2e-5 * image.max())


@pytest.mark.parametrize("u_terms", [(-3.37, 1e-3, 0), (0.4, 0.05, 1e-3), (7.9, -0.4, 0), (-9.2, 0.7, -2e-3)])
@pytest.mark.parametrize(
    "v_terms",
    [(2.31, 0, 1e-3, 0, 0, 1e-4), (-5.5, 0.3, -0.3, 1e-3, 1e-3, 0), (0.2, -0.04, 1.2, 0, -2e-3, -1e-4)],
)
def test_two_passes_give_the_exact_spline_for_vertical_columns(u_terms, v_terms):
    """The warps keep the lanes within one pixel, cross one pixel boundary, or cross several."""
    warp = np.array([(u_terms[0], u_terms[1], 0, u_terms[2], 0, 0), v_terms])
    assert np.abs(compute_spline_error(IMAGE, 0.0, warp)).max() < 2e-5 * 255


@pytest.mark.parametrize(
    ("warp", "max_rms"),
    [
        ([(1.4, 0.01, 0.99 * MAX_SHEAR, 0, 0, 0), (0.3, -0.03, 0, 0, 0, 0)], 0.2),
        ([(1.4, 0, 0.002, 0, 4e-4, 5e-4), (0.3, 0, 0.1, 0, 0, 1.5e-4)], 0.1),
        ([(0.002, 6e-4, 0, 0, 0, 0), (-0.001, 5e-4, -8e-4, 0, 0, 0)], 0.05),
    ],
    ids=["sheared", "curved", "near_whole_pixel"],
)
def test_two_passes_deviate_from_the_exact_spline_by_less_than_rounding_noise(warp, max_rms, random):
    image = photograph(Speckle(IMAGE.shape).cover(), random)
    assert 1e-3 < compute_rms(compute_spline_error(image, 0.0, np.array(warp))) < max_rms < 12**-0.5


@given(
    shift=arrays(float, 2, elements=st.floats(-0.04, 0.04) | st.floats(-1, 1)),
    higher_terms=arrays(float, (2, 5), elements=st.floats(-1, 1), fill=st.just(0.0)),
    scale=st.sampled_from([0, 1e-3, 0.03, 0.3]),
)
@example(shift=np.array([0.6, 0.001]), higher_terms=np.array([[0] * 5, [0, -1, 0, 0, 0]]), scale=1e-3)
def test_stale_buffer_contents_affect_no_sample(shift, higher_terms, scale):
    """Just below a whole pixel, the next spline segment may be read."""
    warp = np.column_stack([shift, higher_terms * scale * (1, 1, 0.01, 0.01, 0.01)])
    spline = interpolation.attach_image(interpolation.allocate_spline(IMAGE.shape, 0.0), IMAGE, 0)
    spline.strip_buffer[:] = np.nan
    assert np.isfinite(sample_intensities(spline, (130, 70), 35, warp)).all()


def allocate_guarded_array(count):
    """Allocate an array between two unreadable regions, so that an out-of-bounds read ends the process."""
    assert count * 4 % mmap.PAGESIZE == 0
    guard_size = 2**26
    memory = np.frombuffer(mmap.mmap(-1, count * 4 + 2 * guard_size), np.uint8)
    for start in (0, guard_size + count * 4):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), guard_size, 0) == 0
    return memory[guard_size:-guard_size].view(np.float32)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@given(
    warp=arrays(
        float, (2, 6), elements=st.floats() | st.floats(-400, 400) | st.floats(-1, 1), fill=st.just(0.0)
    ),
    centre=st.tuples(st.integers(0, 299), st.integers(0, 149)),
    size=st.sampled_from([7, 31, 101]),
    upright=st.booleans(),
)
def test_no_warp_reads_outside_the_coefficients(warp, centre, size, upright):
    if upright:
        warp = np.nan_to_num(warp).clip(-400, 400) * [
            (1, 2e-3, 0, 1e-6, 0, 0),
            (1, 1e-3, 1e-3, 1e-6, 1e-6, 0),
        ]
    spline = interpolation.attach_image(interpolation.allocate_spline(IMAGE.shape, 0.0), IMAGE, 0)
    guarded_array = allocate_guarded_array(-(-len(spline.coefficients) // mmap.PAGESIZE) * mmap.PAGESIZE)
    values = sample_intensities(spline._replace(coefficients=guarded_array), centre, size, warp)
    assert np.all(np.abs(values[np.isfinite(values)]) < 1000)


def test_the_other_vector_width_gives_the_same_values(tmp_path):
    """LLVM splits or joins registers to emulate the vector width that this processor does not have."""
    script = (
        "import pytest, pathlib, importlib.util, sys\n"
        f"spec = importlib.util.find_spec({simd.__name__!r})\n"
        "module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)\n"
        "source = pathlib.Path(spec.origin).read_text()\n"
        f"source = source.replace('\\nALL_LANES =', '\\nWIDTH = {24 - WIDTH}\\nALL_LANES =')\n"
        "exec(source, vars(module))\n"
        f"assert module.WIDTH == {24 - WIDTH}\n"
        "tests = ['tests/correlation', '-k', 'exact_spline or outside or float64_model']\n"
        "sys.exit(pytest.main([*tests, '-q', '-p', 'no:cacheprovider']))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
