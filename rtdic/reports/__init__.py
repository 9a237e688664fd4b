"""HTML reports of runs, plans and calibrations, and their figures."""
