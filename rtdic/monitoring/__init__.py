"""Health, alarms, and the snapshots that the plant interfaces serve."""
