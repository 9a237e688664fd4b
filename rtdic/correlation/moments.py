"""Polynomial moments over a subset, and the small matrices that are built from them.

The summed arrays are in sample layout (see `solver.sampling`), with zeros outside the stencil.
"""

from rtdic.arrays import Floats, Record
from rtdic.compiled import inline, routine
from rtdic.correlation import simd
from rtdic.correlation.simd import WIDTH
from rtdic.correlation.warp import X_POWER, Y_POWER


@routine
def sum_moments(subset: Record, left: Floats, right: Floats, degree: int, out: Floats) -> None:
    """Sum `left * right * x^i * y^j` over a subset, for all i + j up to `degree`.

    Parameters
    ----------
    subset : SUBSET record
        The subset.
    left, right : ndarray of float32, flat
        The two factors, in sample layout.
    degree : int
        The highest total power, at most 4.
    out : ndarray, at least (degree + 1, degree + 1)
        Element [i, j] receives the moment of x^i y^j, with x and y in px from the subset's centre.
    """
    for i in range(degree + 1):
        for j in range(degree + 1):
            out[i, j] = 0.0
    offset = 0
    for strip_x in range(subset.left, subset.right + 1, WIDTH):
        s0 = s1 = s2 = s3 = s4 = simd.splat(0)
        y = simd.splat(subset.top)
        for _ in range(subset.top, subset.bottom + 1):
            product = simd.load(left, offset) * simd.load(right, offset)
            y_squared = y * y
            s0 += product
            s1 += product * y
            s2 += product * y_squared
            if degree > 2:
                s3 += product * y_squared * y
                s4 += product * y_squared * y_squared
            offset += WIDTH
            y += 1
        for j, sums in enumerate((s0, s1, s2, s3, s4)):
            for i in range(degree + 1 - j):
                out[i, j] += simd.reduce_sum(sums)
                sums = sums * simd.make_ramp(strip_x)


@inline
def set_block(out: Floats, row: int, column: int, term_count: int, table: Floats, weight: float) -> None:
    """Fill block (`row`, `column`) of a normal matrix with `weight` times the moments in `table`."""
    for i in range(term_count):
        for j in range(term_count):
            moment = table[X_POWER[i] + X_POWER[j], Y_POWER[i] + Y_POWER[j]]
            out[row * term_count + i, column * term_count + j] = weight * moment


@routine
def invert_matrix(matrix: Floats, size: int) -> bool:
    """Invert a positive definite matrix in place by Gauss-Jordan elimination without pivoting.

    Parameters
    ----------
    matrix : ndarray, at least (size, size)
        The matrix, in the top left corner.
    size : int
        The number of rows and columns to use.

    Returns
    -------
    bool
        False if a pivot is not positive, which shows an indefinite matrix. `matrix` is then undefined.
    """
    for k in range(size):
        if not matrix[k, k] > 0:
            return False
        scale = 1 / matrix[k, k]
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] *= scale
        for i in range(size):
            if i != k:
                factor = matrix[i, k]
                matrix[i, k] = 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    return True


@routine
def evaluate_bilinear_form(left: Floats, matrix: Floats, right: Floats, size: int) -> float:
    """Evaluate a bilinear form.

    Parameters
    ----------
    left, right : ndarray, at least (size,)
        The vectors.
    matrix : ndarray, at least (size, size)
        The matrix.
    size : int
        The number of elements to use.

    Returns
    -------
    float
        `left @ matrix @ right`.
    """
    result = 0.0
    for i in range(size):
        for j in range(size):
            result += left[i] * matrix[i, j] * right[j]
    return result
