"""Default values that the config and the Python API share. This module loads no numerical library."""

from typing import Final

GRID_STEP: Final = 16
"""The distance between grid points, in px."""
NOMINAL_SUBSET: Final = 31
"""The subset width in px that margins assume before the widths are chosen."""
SUBSET_SHAPE: Final = "square"
REFERENCE_STRATEGY: Final = "incremental"
PREFILTER_SIGMA: Final = 0.0
"""In px. 0 disables the prefilter."""
SELF_CHECK: Final = True
"""Whether a stereo rig checks every frame for a camera that has moved."""
STRAIN_WINDOW: Final = 5
"""The width of the strain window, in grid points."""
STRAIN_MEASURE: Final = "green-lagrange"
AREA_COVERAGE: Final = 0.9
"""The fraction of an area gauge's points that must be valid."""
POSE_COVERAGE: Final = 0.5
"""The fraction of a pose gauge's points that must be valid."""
