"""Creates plans, trackers, strain, gauges and calibrations from a config."""
