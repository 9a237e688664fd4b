"""Type aliases for the arrays and records that modules exchange."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Image: TypeAlias = NDArray[Any]
"""A two-dimensional uint8 or uint16 array."""
Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Booleans: TypeAlias = NDArray[np.bool_]
Records: TypeAlias = NDArray[Any]
"""A structured array."""
Record: TypeAlias = Any
"""One element of a structured array. Compiled code reads its fields as attributes."""
