import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tfptr
from tests.compiling import shared_library
from tests.platforms.skips import skip_what_cannot_run
from tests.process.sharing import nothing_is_shared, soon
from tfptr.testing import assert_no_leaks

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=3000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_collection_modifyitems(items):
    skip_what_cannot_run(items)


@pytest.fixture(autouse=True)
def gives_everything_back():
    """Fails a test that leaks native memory, and restores the settings that it changed."""
    with assert_no_leaks(locate=False):
        yield
        tfptr.configure(max_bytes=0, max_physical_bytes=0, cache_bytes="256M", background=True)


@pytest.fixture
def leaves_nothing_shared():
    yield
    soon(nothing_is_shared)


@pytest.fixture
def run_python():
    """Runs a script, or `python *arguments`, in a new process that must exit with status 0."""

    def run(script=None, *arguments, env=None, timeout=120, quiet=True):
        command = ["-c", textwrap.dedent(script)] if script else []
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        result = subprocess.run(
            [sys.executable, *command, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": path, **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
            cwd=ROOT,
            check=False,
        )
        assert result.returncode == 0, f"status {result.returncode}\n{result.stdout}{result.stderr}"
        assert not (quiet and result.stderr), result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def helper_path(tmp_path_factory):
    library = tmp_path_factory.mktemp("helper") / "helper.so"
    return shared_library(Path(__file__).with_name("helper.c"), library)


@pytest.fixture(scope="session")
def helper(helper_path):
    return ctypes.CDLL(str(helper_path))
