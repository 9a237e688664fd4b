"""The measuring phase: one run, from the start of its processes to its last field."""
