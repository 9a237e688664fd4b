"""Measure the performance and accuracy figures of the manual. Run it on an idle machine.

python -m tools.benchmark [SECTION ...]
"""

import argparse
import importlib
import os

# Each is a module of tools.benchmarks, whose generator `report` yields the lines to print.
SECTIONS = (
    "kernel",
    "overhead",
    "scaling",
    "starting",
    "files",
    "accuracy",
    "pipeline",
    "latency",
    "challenge",
    "planning",
    "cameras",
    "calibration",
    "plant",
    "dashboard",
    "exports",
    "motion",
    "mono",
    "vibration",
    "rigs",
    "sizing",
    "soak",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default all"
    )
    sections = parser.parse_args().sections or SECTIONS
    for section in sections:
        if section not in SECTIONS:
            parser.error(f"there is no section {section}. Choose from {', '.join(SECTIONS)}")
    # Figures are for one thread unless they say otherwise. These must be set before numpy is imported.
    os.environ.update(OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
    for section in sections:
        print(f"\n{section.capitalize()}")
        for line in importlib.import_module(f"tools.benchmarks.{section}").report():
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
