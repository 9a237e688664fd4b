"""Typed messages between processes: one frozen class for each kind. `base` describes their use."""
