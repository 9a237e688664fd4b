"""Acquisition from GenICam cameras, with the harvesters library."""
