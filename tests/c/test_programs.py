"""Runs each test_*.c beside this file: plain, under ASan and UBSan, and under TSan."""

import pytest

from tests.c import soak
from tests.c.toolchain import CONFIGURATIONS, HERE, run


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
@pytest.mark.parametrize("source", sorted(HERE.glob("test_*.c")), ids=lambda path: path.stem)
def test_program(source, configuration, build):
    assert ": ok" in run(*build(configuration).program(source))


def test_a_short_soak(build):
    assert "soak: ok" in run(*build("plain").program(soak.SOURCE), 2, 0)
