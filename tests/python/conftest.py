"""The Python package, installed outside the checkout with the files that its wheel has."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RUNNER", ROOT / "build" / "runner")).resolve().parent


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    cache = BUILD / "CMakeCache.txt"
    if not cache.exists() or "RUNNER_SANITIZE:BOOL=ON" in cache.read_text():
        pytest.skip("the runner is not in an ordinary build folder")
    assert list(BUILD.glob("python/runner/_core*.so")), "the build has no Python module; scripts/test adds it"
    folder = tmp_path_factory.mktemp("site")
    subprocess.run(["cmake", "--install", BUILD, "--component", "python", "--prefix", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def package(site, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("driver")))  # Workers race to make lavapipe's own.
        patch.setattr("runner._session.default_cache_folder", lambda: tmp_path_factory.getbasetemp() / "kernels")
        yield importlib.import_module("runner")


@pytest.fixture
def open_session(package):
    return lambda model, **settings: package.InferenceSession(model, **({"precision": "fp32"} | settings))


@pytest.fixture
def python(site, tmp_path):
    """Starts a Python that has the package, outside the checkout."""

    def start(*arguments, **variables):
        environment = os.environ | {"PYTHONPATH": str(site), "PYTHONWARNINGS": "ignore"} | variables
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)

    return start
