import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from numba.core.caching import UserProvidedCacheLocator

import rtdic
from rtdic.compiled import CACHE_DIRECTORY
from tests.support import wait_for_line
from tools.benchmarks.pipeline import find_free_port

ROOT = Path(__file__).parents[1]


def run_pip(*arguments):
    options = ["--quiet", "--no-deps", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *options], check=True)


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the sources. A build writes into its directory, and includes files from earlier builds."""
    directory = tmp_path_factory.mktemp("source")
    for name in ("rtdic", "models"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    return directory


@pytest.fixture(scope="module")
def wheel(source):
    run_pip("wheel", "--no-build-isolation", "--wheel-dir", source, source)
    return next(source.glob("*.whl"))


def test_the_wheel_contains_every_file(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed_files = {
            name.removeprefix("rtdic/") for name in archive.namelist() if ".dist-info/" not in name
        }
    assert packed_files == list_files(source / "rtdic") | {
        f"models/{name}" for name in list_files(source / "models")
    }


def copy_compiled_code(site, cache):
    """Reuse the compiled kernels. numba keys its cache by source path, so the copy would compile again."""
    get_subpath = UserProvidedCacheLocator.get_suitable_cache_subpath
    for package in ROOT.glob("rtdic/**/__init__.py"):
        for compiled in CACHE_DIRECTORY.glob(f"*/{get_subpath(package)}"):
            digest_directory = cache / CACHE_DIRECTORY.name / compiled.parent.name
            shutil.copytree(compiled, digest_directory / get_subpath(site / package.relative_to(ROOT)))


def test_the_installed_demo_measures_and_serves_its_page(wheel, tmp_path):
    site = tmp_path / "site"
    port = find_free_port()
    run_pip("install", "--no-compile", "--target", site, wheel)
    copy_compiled_code(site, tmp_path / "cache")
    environment = os.environ | {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    process_options = {"cwd": tmp_path, "env": environment, "text": True}
    module_path = subprocess.check_output(
        [sys.executable, "-c", "import rtdic; print(rtdic.__file__)"], **process_options
    )
    assert module_path.startswith(str(site))

    def fetch_text(url):
        with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
            return response.read().decode()

    command = [site / "bin/rtdic", "demo", "--no-browser", "--workers", "1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **process_options) as demo:
        try:
            url = wait_for_line(demo, "The dashboard is at").split()[-1].partition("/#")[0]
            page = fetch_text(url)
            script = fetch_text(url + re.search(r'"(/[^"]*/viewport_packets\.js)"', page)[1])
            with closing(rtdic.subscribe(f"tcp://127.0.0.1:{port}", timeout=200)) as stream:
                fields = list(islice(stream, 3))  # their subset sizes come from the installed error model
        finally:
            demo.terminate()
            demo.communicate(timeout=60)
    assert (
        demo.returncode == 0 and script == (site / "rtdic/dashboard/static/viewport_packets.js").read_text()
    )
    assert len(fields) == 3 and all(field.valid.all() for field in fields)
