"""Image correlation. All functions take and return arrays, and do no I/O."""
