"""The parts of the collector process, from the workers' bands to the published field."""
