"""Camera calibration: target detection, bundle adjustment and calibration files."""
