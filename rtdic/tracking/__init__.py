"""The public trackers, and the compensation of camera motion."""
