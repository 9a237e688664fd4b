"""The key of the compile cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import rtdic
from rtdic.compiled import find_dependencies

ROOT = Path(rtdic.__file__).parents[1]
SOURCES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2\n",
    "unrelated.py": "TITLE = 'first'\n",
    "first/__init__.py": "",
    "first/callee.py": (
        "from rtdic.compiled import routine\n"
        "from sample.constants import FACTOR\n"
        "@routine\n"
        "def scale_value(value):\n"
        "    return FACTOR * value\n"
    ),
    "second/__init__.py": "",
    "second/caller.py": (
        "from rtdic.compiled import kernel\n"
        "from sample.first import callee\n"
        "@kernel\n"
        "def compute_value(value):\n"
        "    return callee.scale_value(value)\n"
    ),
}


@pytest.fixture
def package_directory(tmp_path):
    for name, source in SOURCES.items():
        path = tmp_path / "sample" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
    return tmp_path / "sample"


def run_kernel(package_directory):
    """Call the kernel in a new process. Return its result, and whether it came from the cache."""
    script = (
        "from sample.second.caller import compute_value\n"
        "print(compute_value(10), len(compute_value.stats.cache_hits))"
    )
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(package_directory.parent / "cache"),
        "PYTHONPATH": os.pathsep.join([str(package_directory.parent), str(ROOT)]),
    }
    output = subprocess.check_output([sys.executable, "-B", "-c", script], env=environment, text=True)
    value, hit_count = output.split()
    return int(value), hit_count == "1"


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_editing_a_callee_or_a_constant_recompiles_and_editing_another_module_does_not(package_directory):
    assert run_kernel(package_directory) == (20, False)
    replace_text(package_directory / "unrelated.py", "first", "second")
    assert run_kernel(package_directory) == (20, True)
    replace_text(package_directory / "first/callee.py", "FACTOR * value", "FACTOR + value")
    assert run_kernel(package_directory) == (12, False)
    replace_text(package_directory / "constants.py", "2", "3")
    assert run_kernel(package_directory) == (13, False)


@pytest.mark.parametrize(
    "statement",
    [
        "import sample.constants",
        "import math, sample.constants as values",
        "from sample import constants as values",
        "from sample import (\n    first,  # a comment (with parentheses)\n    constants,\n)",
        "from sample.constants import FACTOR",
        "from .. import constants",
        "from ..constants import FACTOR",
        "if True:\n    from sample.constants import FACTOR",
    ],
)
def test_every_form_of_import_is_a_dependency(package_directory, statement):
    path = package_directory / "second/caller.py"
    path.write_text(statement + "\n")
    dependencies = find_dependencies(package_directory.parent, path)
    assert package_directory / "constants.py" in dependencies
    assert package_directory / "unrelated.py" not in dependencies


def test_no_kernel_depends_on_the_dashboard_or_the_pipeline():
    paths = [path for path in ROOT.glob("rtdic/**/*.py") if b"\n@kernel" in path.read_bytes()]
    dependencies = set().union(*(find_dependencies(ROOT, path) for path in paths))
    top_level_names = {path.relative_to(ROOT).parts[1] for path in dependencies}
    assert {"compiled.py", "status.py", "correlation", "geometry"} <= top_level_names
    assert not top_level_names & {"cli", "dashboard", "pipeline"}
