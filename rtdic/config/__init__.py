"""Validated settings of a run. Field names are the keys of the TOML file, and never change."""
