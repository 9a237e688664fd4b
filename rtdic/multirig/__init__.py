"""Registration and stitching of several stereo rigs, and mapping of a thermal camera onto the field."""
