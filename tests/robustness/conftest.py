import ctypes
import os
import shlex
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def helper_path(tmp_path_factory):
    library = tmp_path_factory.mktemp("helper") / "helper.so"
    source = Path(__file__).with_name("helper.c")
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, "-shared", "-fPIC", "-pthread", "-o", library, source], check=True)
    return library


@pytest.fixture(scope="session")
def helper(helper_path):
    return ctypes.CDLL(str(helper_path))
