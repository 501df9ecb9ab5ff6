import shutil
from functools import cache

import pytest

from tests.c.toolchain import CONFIGURATIONS, Build


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """The Build of a named configuration; skips where the compiler lacks its sanitizer."""

    @cache
    def made(name):
        return Build(tmp_path_factory.mktemp(name), CONFIGURATIONS[name])

    def usable(name):
        if name != "plain" and made(name).problem:
            pytest.skip(f"{name} does not work here: {made(name).problem}")
        return made(name)

    return usable


@pytest.fixture(scope="session")
def tool():
    """The path of an optional program; skips where it is absent."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")
