"""Starting and stopping the processes of a run, on this host or on a Ray cluster."""
