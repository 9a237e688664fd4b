"""The view and the dialogs in which the settings of a rig are edited before a run."""
