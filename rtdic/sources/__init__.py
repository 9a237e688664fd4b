"""Frame sources (cameras, files, recordings and the simulator) and external measurement channels."""
