"""Calibration targets: their specification, their detection in images, and printing."""
