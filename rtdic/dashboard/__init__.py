"""The web page on which a test is set up, monitored and reviewed."""
