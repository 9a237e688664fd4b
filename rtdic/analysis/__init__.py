"""Strain, gauges and spectra, computed from fields."""
