"""Export of recordings to CSV, HDF5 and ParaView files."""
