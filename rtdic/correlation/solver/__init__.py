"""The compiled solver: interpolation, IC-GN iteration, initial guesses and per-point state."""
