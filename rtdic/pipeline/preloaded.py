"""Imports the modules that the processes share, once, in the fork server.

These imports must start no thread and load no GenTL producer, because neither survives a fork.
"""

import atexit
import gc
import os
import pkgutil
from importlib import import_module

_PRELOADED_ROLES = ("acquisition", "collector", "monitor", "recorder", "worker")

gc.disable()  # there is no garbage yet, and searching for it takes a sixth of the import time
from rtdic.pipeline.launchers.local import LocalLauncher  # noqa: E402, F401 - its module has each process's main function
from rtdic.pipeline.processes.runner import ENTRY_POINTS  # noqa: E402

for role_name in _PRELOADED_ROLES:
    pkgutil.resolve_name(ENTRY_POINTS[role_name])
# numba would otherwise do this in each process, before it loads the first cached kernel.
import_module("numba.core.registry").cpu_target.target_context.refresh()
gc.freeze()  # otherwise each collection would copy the shared memory pages
gc.enable()
atexit.register(os._exit, 0)  # there is nothing to save, and interpreter shutdown is slower than a run's end
