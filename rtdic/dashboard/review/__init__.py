"""The model and the page of a recording."""
