"""ASan and Valgrind see an embedder's bugs inside pooled memory, and nothing when there is none."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.c.toolchain import HERE, attempt, run

PLANTED = HERE / "programs" / "planted.c"
BUGS = {"overrun": "bytes[1][size] = 1;", "use-after-free": "bytes[1][0] = 1;"}
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full"]


def check_each_bug(command, complaint, source, sizes):
    def check(size, bug):
        result = attempt(*command, source, size, bug)
        if bug not in BUGS:
            assert (result.returncode, result.stdout) == (0, "")
            return
        line = PLANTED.read_text().partition(BUGS[bug])[0].count("\n") + 1
        assert result.returncode, (size, bug)
        assert re.search(rf"{complaint} of size 1.*\n.*planted", result.stdout), result.stdout
        # Clang's ASan names no line unless llvm-symbolizer is installed.
        assert re.findall(r"planted\.c:(\d+)", result.stdout)[:1] in ([str(line)], [])

    with ThreadPoolExecutor(2) as pool:
        for each in [pool.submit(check, size, bug) for size in sizes for bug in [*BUGS, "none"]]:
            each.result()


@pytest.mark.parametrize("source", ["block", "arena"])
def test_asan(build, source):
    command = build("asan").program(PLANTED)
    check_each_bug(command, "WRITE", source, [13, 48, 1008, 65536])


@pytest.fixture
def for_valgrind(build, tool):
    tool("valgrind")
    plain = build("plain")
    if attempt(*plain.cc.split(), "-E", "-", input="#include <valgrind/memcheck.h>").returncode:
        pytest.skip("Valgrind's headers are not installed")
    return plain


@pytest.mark.parametrize("source", ["block", "arena"])
def test_valgrind(for_valgrind, source):
    command = [*VALGRIND, *for_valgrind.program(PLANTED)]
    check_each_bug(command, "Invalid write", source, [48, 65536])


@pytest.mark.parametrize("name", ["test_allocator", "test_arena", "test_buffer"])
def test_valgrind_has_no_false_alarm(for_valgrind, name):
    assert ": ok" in run(*VALGRIND, *for_valgrind.program(HERE / f"{name}.c"))
