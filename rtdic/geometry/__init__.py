"""Cameras, triangulation, and other conversions from pixels to millimetres."""
