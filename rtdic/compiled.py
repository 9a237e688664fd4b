"""The numba decorators for rtdic's numerical code, and the keys of its compile cache."""

import hashlib
import importlib.util
import logging
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

FAST_MATH = ("contract", "nsz", "arcp")
"""The LLVM fast-math flags. `nnan` and `ninf` are omitted, because they allow NaN checks to be removed."""

CACHE_DIRECTORY = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("rtdic")) / "kernels"
"""Contains one subdirectory for each result of `compute_source_digest`."""

_OPTIONS = {"fastmath": set(FAST_MATH), "error_model": "numpy", "no_cfunc_wrapper": True}
_INTERNAL_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False}

# Regular expressions are used because parsing every dependency with `ast` would slow down each start.
_FROM_IMPORT = re.compile(r"^[ \t]*from +([\w.]+) +import +(\([^)]*\)|.+)", re.MULTILINE)
_PLAIN_IMPORT = re.compile(r"^[ \t]*import +(.+)", re.MULTILINE)
_COMMENT = re.compile(r"#.*")
_DOTTED_NAME = re.compile(r"\w[\w.]*")


def _find_source(root: Path, module_name: str) -> Path | None:
    """Return the source file of a module or package under `root`, or None if there is none."""
    path = root.joinpath(*module_name.split("."))
    candidates = (path / "__init__.py", path.with_suffix(".py"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


@cache
def _find_direct_imports(root: Path, path: Path) -> frozenset[Path]:
    """Return the source files that the file `path` imports from its own top-level package."""
    directories = path.relative_to(root).parent.parts
    source = _COMMENT.sub("", path.read_text(encoding="utf-8"))
    top_level_name = path.relative_to(root).parts[0]
    imported = set()
    for names in _PLAIN_IMPORT.findall(source):
        for name in _DOTTED_NAME.findall(names):
            if name.partition(".")[0] == top_level_name:
                imported.add(_find_source(root, name))
    for origin, names in _FROM_IMPORT.findall(source):
        origin = importlib.util.resolve_name(origin, ".".join(directories))
        if origin.partition(".")[0] != top_level_name:
            continue
        origin_path = _find_source(root, origin)
        if origin_path is None or origin_path.name != "__init__.py":
            imported.add(origin_path)
            continue
        for item in names.strip("()").rstrip(", \n").split(","):
            # The item is either a submodule of the package, or a name from its `__init__.py`.
            imported.add(_find_source(root, f"{origin}.{item.split()[0]}") or origin_path)
    return frozenset(dependency for dependency in imported if dependency is not None)


def find_dependencies(root: Path, path: Path) -> set[Path]:
    """Return `path` and all files of its top-level package that it imports, directly or indirectly.

    `root` is the directory that contains the top-level package.
    """
    dependencies = {path}
    pending = [path]
    while pending:
        new_dependencies = _find_direct_imports(root, pending.pop()) - dependencies
        dependencies |= new_dependencies
        pending.extend(new_dependencies)
    return dependencies


@cache
def compute_source_digest(root: Path, path: Path) -> str:
    """Return the cache key of the kernels in the file `path`: a hash of `find_dependencies`.

    numba checks only the file that defines a kernel, so it would miss an edit to a callee or a constant.
    """
    digest = hashlib.sha256()
    for dependency in sorted(find_dependencies(root, path)):
        digest.update(dependency.read_bytes())
    return digest.hexdigest()[:16]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    path = Path(function.__code__.co_filename)
    package_name = function.__globals__["__package__"]
    root = path.parents[len(package_name.split("."))]
    # numba reads this setting when it creates the dispatcher, and has no argument for it.
    previous_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(CACHE_DIRECTORY / compute_source_digest(root, path))
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = previous_directory


def routine(function: Function) -> Function:
    """Compile a function that kernels call. It cannot allocate arrays, and does no reference counting."""
    return cast(Function, numba.extending.register_jitable(**_INTERNAL_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a function like `routine`, and make LLVM inline it into its callers."""
    return cast(Function, numba.extending.register_jitable(forceinline=True, **_INTERNAL_OPTIONS)(function))


def inline_wrapper(function: Function) -> Function:
    """Inline a short wrapper in numba's IR, so that the large routine that it calls is not compiled again."""
    return cast(Function, numba.njit(inline="always", **_INTERNAL_OPTIONS)(function))


class _FirstCompileNotice(event.Listener):  # type: ignore[misc]
    """Logs one warning when the correlation kernels start to compile. A cache hit raises no event."""

    has_warned = False

    def on_start(self, compilation: Any) -> None:
        module_name = compilation.data["dispatcher"].py_func.__module__
        if not self.has_warned and module_name.startswith("rtdic.correlation."):
            self.has_warned = True
            logging.getLogger("rtdic").warning(
                "Compiling rtdic for this processor. It takes about a minute, and is kept for next time."
            )

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _FirstCompileNotice())
