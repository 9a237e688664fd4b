import numpy as np
import pytest
from hypothesis import settings

import rtdic
from rtdic.simulation.speckle import Speckle, photograph
from tests.gentl.bench import CameraBench, build_producer
from tests.support import find_program, skip_or_fail
from tools.benchmarks.challenge import DATA_DIRECTORY

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the real-time tests first and in sequence, so that no two of them compete for the cores."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("live" if is_live(item) else item.path.stem))
    items.sort(key=lambda item: not is_live(item))


def is_live(item):
    return item.path.name.startswith("test_live")


@pytest.fixture(scope="session", autouse=True)
def _compile_kernels():
    """Compile once, here, so that no test's subprocess spends its time limit on it."""
    image = photograph(Speckle((64, 64)).cover(), np.random.default_rng(0))
    rtdic.Tracker(image, [(32, 32)])


@pytest.fixture(autouse=True)
def _isolate_state_directory(tmp_path_factory, monkeypatch):
    """Use a separate run registry, so that a test neither sees nor commands the user's runs."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def producer(tmp_path_factory):
    """The GenTL producer of tests/gentl."""
    find_program("cc")
    return build_producer(tmp_path_factory.mktemp("producer"))


@pytest.fixture
def make_bench(tmp_path, monkeypatch):
    def make(*arguments, **options):
        monkeypatch.setenv("RTDIC_TEST_BENCH", str(tmp_path))
        return CameraBench(tmp_path, *arguments, **options)

    return make


@pytest.fixture(scope="session")
def data():
    """The public image sets, which are not part of the repository."""
    if not DATA_DIRECTORY.is_dir():
        skip_or_fail(f"the public image sets are not at {DATA_DIRECTORY}")
    return DATA_DIRECTORY
