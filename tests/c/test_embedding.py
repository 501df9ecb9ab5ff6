"""The runtime as a C library: installed by CMake, and used as docs/embedding.md says."""

import re

import pytest

from tests.c.toolchain import CC, CSRC, HERE, ROOT, WARNINGS, attempt, run

EXAMPLE = ROOT / "examples" / "embed"
TEXT = "to be or not\nto be\nthat is the question\n"
OUTPUT = (
    r"batch: \[2 2 2 3\] \[2 2 0 0\]\nbatch: \[4 2 3 8\]\n"
    r"the queue used [1-9]\d+ bytes and holds 0\n3 lines freed, nothing left\n"
)


def check_example(*command, env=None):
    assert re.fullmatch(OUTPUT, run(*command, input=TEXT, env=env))


@pytest.fixture(scope="module")
def prefix(tool, tmp_path_factory):
    """An installation that has since been moved."""
    folder = tmp_path_factory.mktemp("cmake")
    cmake, built = tool("cmake"), folder / "build"
    run(cmake, "-S", ROOT, "-B", built, "-DCMAKE_INSTALL_LIBDIR=lib")
    run(cmake, "--build", built)
    run(cmake, "--install", built, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved")


@pytest.fixture(scope="module")
def shared_library(tmp_path_factory):
    """The one file, compiled with no help from a build system."""
    library = tmp_path_factory.mktemp("shared") / "libtfptr.so"
    options = ["-std=c11", "-pthread", "-shared", "-fPIC"]
    run(*CC.split(), *options, CSRC / "tfptr.c", "-ldl", "-o", library)
    return library


@pytest.mark.parametrize("configuration", ["plain", "asan", "tsan"])
def test_example(build, configuration):
    check_example(*build(configuration).program(EXAMPLE / "batch_words.c"))


def test_the_manuals_programs_run(build, tmp_path):
    page = (ROOT / "docs" / "embedding.md").read_text(encoding="utf-8")
    programs = re.findall(r"^```c\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert programs
    for number, text in enumerate(programs):
        source = tmp_path / f"manual_{number}.c"
        source.write_text(text)
        run(*build("plain").program(source))


@pytest.mark.parametrize("target", ["tfptr", "tfptr_static"])
def test_find_package(prefix, tmp_path, target):
    (tmp_path / "batch_words.c").symlink_to(EXAMPLE / "batch_words.c")
    project = (EXAMPLE / "CMakeLists.txt").read_text()
    (tmp_path / "CMakeLists.txt").write_text(project.replace("tfptr::tfptr", f"tfptr::{target}"))
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    program = tmp_path / "build" / "batch_words"
    check_example(program)
    assert (b"libtfptr.so" in program.read_bytes()) == (target == "tfptr")


def test_pkg_config(prefix, tool, tmp_path):
    lib = prefix / "lib"
    env = {"PKG_CONFIG_PATH": str(lib / "pkgconfig"), "LD_LIBRARY_PATH": str(lib)}
    flags = run(tool("pkg-config"), "--cflags", "--libs", "tfptr", env=env).split()
    run(*CC.split(), EXAMPLE / "batch_words.c", "-pthread", *flags, "-o", tmp_path / "program")
    check_example(tmp_path / "program", env=env)
    version = run("pkg-config", "--modversion", "tfptr", env=env).strip()
    assert f'\nversion = "{version}"' in (ROOT / "pyproject.toml").read_text()


def symbols(*arguments):
    lines = run("nm", "--format=posix", *arguments).splitlines()
    return {line.split()[0].partition("@")[0] for line in lines if not line.endswith(":")}


def declared_functions():
    header = re.sub(r"/\*.*?\*/", "", (CSRC / "tfptr.h").read_text(), flags=re.DOTALL)
    return set(re.findall(r"^(?!static|typedef)\w.*?\b(tfp_\w+)\(", header, re.MULTILINE))


def test_the_header_and_nothing_else_is_exported(shared_library):
    assert symbols("--dynamic", "--defined-only", shared_library) == declared_functions()


def test_the_installed_libraries_define_only_prefixed_names(prefix):
    lib = prefix / "lib"
    assert symbols("--dynamic", "--defined-only", lib / "libtfptr.so") == declared_functions()
    in_archive = symbols("--extern-only", "--defined-only", lib / "libtfptr.a")
    assert {name[:4] for name in in_archive} == {"tfp_"}


def test_every_function_has_a_c_test():
    tested = "".join(path.read_text() for path in HERE.glob("*.c"))
    assert declared_functions() - set(re.findall(r"tfp_\w+", tested)) == set()


def test_it_cannot_print_or_abort(shared_library):
    forbidden = (
        r"_*(abort|exit|assert_fail|raise|perror|write|std(out|err)|f?put[sc]|[vfd]*printf).*"
    )
    imported = symbols("--dynamic", "--undefined-only", shared_library)
    assert "mmap" in imported
    assert [name for name in imported if re.fullmatch(forbidden, name)] == []


def test_unloading_leaves_no_thread_byte_or_handler(build, shared_library):
    host = build("plain").compile("unload", "-D_GNU_SOURCE", HERE / "programs/unload.c", "-ldl")
    assert run(host, shared_library) == ""


@pytest.mark.parametrize("standard", ["c++11", "c++20"])
def test_the_header_works_in_cxx(tool, shared_library, tmp_path, standard):
    source, program = HERE / "programs" / "from_cxx.cc", tmp_path / "program"
    run(
        tool("g++"),
        f"-std={standard}",
        *WARNINGS,
        f"-I{CSRC}",
        source,
        shared_library,
        "-o",
        program,
    )
    assert attempt(program).returncode == 0
