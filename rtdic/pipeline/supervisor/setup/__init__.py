"""The set-up phase, in which the dashboard edits the settings, takes the reference and plans."""
