"""The sections of tools/benchmark.py. Tests also use their measurement functions."""
