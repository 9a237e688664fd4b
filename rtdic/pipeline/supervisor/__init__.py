"""The process that users start. It starts the other processes, replaces them, and serves requests."""
