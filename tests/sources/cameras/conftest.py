from contextlib import ExitStack, closing

import pytest

from rtdic.config.sources import Cameras
from rtdic.sources.factory import open_cameras
from tests.gentl.bench import SERIALS


@pytest.fixture
def open_rig(producer):
    """A function that opens the cameras of the test bench with the given settings."""
    defaults = {"left": SERIALS[0], "right": SERIALS[1], "producers": producer}
    with ExitStack() as stack:

        def open_with_settings(**settings):
            return stack.enter_context(closing(open_cameras(Cameras.model_validate(defaults | settings))))

        yield open_with_settings
