"""Readers that convert other programs' calibration files to a document with the keys of rtdic's JSON."""
