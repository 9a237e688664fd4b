"""The HTML report of a recording, which `rtdic report` writes."""
