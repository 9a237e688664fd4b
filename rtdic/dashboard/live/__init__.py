"""The model of a running supervisor, and the view of its measurement."""
