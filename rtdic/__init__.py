"""Real-time stereo digital image correlation.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that a stream subscriber or
`rtdic --help` does not wait for numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
