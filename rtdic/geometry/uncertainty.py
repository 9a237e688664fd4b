"""Operations on the covariance matrices of many points."""

import numpy as np

from rtdic.arrays import Floats
from rtdic.compiled import kernel


def compute_sigma(covariance: Floats) -> Floats:
    """Return the (N, D) standard deviations of (N, D, D) covariances."""
    return np.asarray(np.sqrt(covariance.diagonal(axis1=1, axis2=2), order="C"))


def propagate_covariance(jacobian: Floats, covariance: Floats) -> Floats:
    """Return J C J^T for (N, D, D) covariances C, with a Jacobian J of shape (D, D) or (N, D, D)."""
    return _propagate_covariances(
        np.array(jacobian, np.float64, order="C", ndmin=3), np.array(covariance, np.float64, order="C")
    )


@kernel
def _propagate_covariances(jacobians: Floats, covariances: Floats) -> Floats:
    """Compute J C J^T. For such small matrices this is several times faster than numpy's matmul.

    Parameters
    ----------
    jacobians : ndarray, shape (1, D, D) or (N, D, D)
        One Jacobian for all points, or one for each.
    covariances : ndarray, shape (N, D, D)
        The symmetric input covariances.

    Returns
    -------
    ndarray, shape (N, D, D)
        The propagated covariances.
    """
    result = np.empty_like(covariances)
    axes = range(covariances.shape[1])
    for index, covariance in enumerate(covariances):
        jacobian = jacobians[min(index, len(jacobians) - 1)]
        for a in axes:
            for b in range(a + 1):
                total = 0.0
                for i in axes:
                    for j in axes:
                        total += jacobian[a, i] * covariance[i, j] * jacobian[b, j]
                result[index, a, b] = result[index, b, a] = total
    return result
