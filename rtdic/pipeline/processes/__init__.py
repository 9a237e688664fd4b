"""The processes of a run: one module for each role, and their helpers. `runner` starts them."""
