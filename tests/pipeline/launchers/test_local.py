from importlib.util import find_spec

from rtdic.pipeline.launchers.local import PRELOADED_MODULES


def test_the_modules_that_the_fork_server_preloads_exist():
    """The fork server ignores a missing module, and every process would then start a second later."""
    assert all(find_spec(name) for name in PRELOADED_MODULES)
