"""The computations before a run: the points, their subset sizes and their stereo matches."""
