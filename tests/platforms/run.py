"""Builds and tests tfptr for other systems, from Debian on x86-64.

python -m tests.platforms.run [STEP...] [-- PYTEST_ARGUMENT...]
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
import traceback
import zipfile

from tests.c.toolchain import CC, CSRC, HERE, ROOT, WARNINGS, Build, run
from tests.platforms import tools
from tests.platforms.tools import HOME, VERSION

PYTHON_TAG = VERSION.replace(".", "")
# QEMU and Wine add memory of their own to a process, and do not pass on all advice about pages.
EMULATED = {"CHECK_EMULATED": "1"}
# These use TensorFlow, or this machine's own compiler and packages.
NOT_FOR_WHEELS = """tests/c tests/fuzz tests/tf tests/test_docs.py tests/test_examples.py
    tests/test_layers.py tests/process/test_package.py""".split()


def c_tests(name, cc, flags="", emulator=(), env=None):
    build = Build(HOME / name, f"-O2 {flags}", cc, tuple(emulator))
    for source in sorted(HERE.glob("test_*.c")):
        passed = run(*build.program(source), env=env, input="").count(": ok")
        assert passed, source
        print(f"  {source.name}: {passed} passed", flush=True)


def wheel(name, env):
    """Builds in a copy of the tree, so that no object of another system's is picked up."""
    folder = HOME / name / "source"
    shutil.rmtree(folder, ignore_errors=True)
    left_out = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder, ignore=left_out)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", folder, env=env, timeout=None)
    (built,) = (folder / "dist").glob("*.whl")
    return built


def unpack(built, folder):
    shutil.rmtree(folder, ignore_errors=True)
    with zipfile.ZipFile(built) as archive:
        archive.extractall(folder)
    return folder


def python_tests(built, python, arguments, env):
    """Runs the tests beside the unpacked wheel, which so comes before any other copy."""
    folder = unpack(built, built.parents[2] / "installed")
    for name in "tests", "docs", "examples", "benchmarks":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    command = [*python, "-m", "pytest", "-q", *(f"--ignore={each}" for each in NOT_FOR_WHEELS)]
    # Under Wine, Python cannot start unless its standard streams are pipes or a terminal.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = {**os.environ, **env}
    with subprocess.Popen([*command, *arguments], cwd=folder, env=environment, **pipes) as tests:
        tests.stdin.close()
        while output := tests.stdout.read1():
            os.write(sys.stdout.fileno(), output)
    assert tests.returncode == 0


# ---- The steps ----


def cross_compile(_):
    """All of the C compiles for each system, and for macOS it links. CI runs this."""
    HOME.mkdir(parents=True, exist_ok=True)
    whole = HOME / "whole.c"
    sources = [CSRC / "tfptr.c", *sorted(CSRC.glob("binding/*.c"))]
    whole.write_text("".join(f'#include "{each}"\n' for each in sources))
    options = ["-std=c11", "-O0", "-fno-sanitize=undefined", *WARNINGS, f"-I{CSRC}"]
    for target in "aarch64-linux-gnu.2.28", "x86_64-linux-musl", "x86_64-windows-gnu":
        run(*tools.zig(target).split(), *options, "-c", whole, "-o", HOME / "whole.o")
    macos = [*tools.zig("aarch64-macos.11.0").split(), *options]
    run(*macos, "-c", whole, "-o", HOME / "whole.o")
    run(*macos, CSRC / "tfptr.c", ROOT / "examples/embed/batch_words.c", "-o", HOME / "macos")


def musl(_):
    tools.debian("musl-tools")
    c_tests("musl", "musl-gcc")


def old_glibc(_):
    libraries = tools.old_glibc() / "lib64"
    libgcc = tools.old_glibc().parent.parent / "lib"  # for pthread_cancel; Debian's is too new
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", f"{libraries}:{libgcc}"]
    c_tests("glibc-2.28", tools.old_glibc_compiler(), emulator=loader)


def posix_c(_):
    c_tests("posix", CC, "-DTFP_PLAIN_POSIX")


def posix_python(arguments):
    built = wheel("posix", {"TFPTR_CFLAGS": "-DTFP_PLAIN_POSIX"})
    python_tests(built, [sys.executable], arguments, {})


def arm_c(_):
    sixteen_kib_pages = [*tools.qemu(), "-p", "16384"]
    c_tests("arm", "aarch64-linux-gnu-gcc", emulator=sixteen_kib_pages, env=EMULATED)


def arm_python(arguments):
    prefix, compiler = tools.arm_python(), "aarch64-linux-gnu-gcc"
    target = {
        "CC": compiler,
        "LDSHARED": f"{compiler} -shared",
        "CFLAGS": f"-DNDEBUG -fwrapv -I{prefix}/include/python{VERSION}",
        "_PYTHON_HOST_PLATFORM": "linux-aarch64",
        "SETUPTOOLS_EXT_SUFFIX": f".cpython-{PYTHON_TAG}-aarch64-linux-gnu.so",
    }
    python = [prefix / "bin" / "emulated"]
    python_tests(wheel("arm", target), python, arguments, {"CC": compiler, **EMULATED})


def windows_c(_):
    c_tests("windows", "x86_64-w64-mingw32-gcc", emulator=tools.wine(), env=EMULATED)


def windows_python(arguments):
    prefix, env = tools.windows_python(), {"CC_OUTSIDE_WINE": tools.zig("x86_64-windows-gnu")}
    target = {
        "TFPTR_WINDOWS_PYTHON": str(prefix),
        "_PYTHON_HOST_PLATFORM": "win-amd64",
        "SETUPTOOLS_EXT_SUFFIX": f".cp{PYTHON_TAG}-win_amd64.pyd",
    }
    python = [*tools.wine(), prefix / "python.exe"]
    arguments = [f"--basetemp=Z:{HOME}/windows/scratch", *arguments]
    python_tests(wheel("windows", target), python, arguments, {**env, **EMULATED})


def manylinux_wheel(_):
    """For the Python that runs this. It is left in `dist`."""
    compiler = tools.old_glibc_compiler()
    built = wheel("manylinux", {"CC": compiler, "LDSHARED": f"{compiler} -shared"})
    run(*tools.PIP, "--group", f"{ROOT / 'pyproject.toml'}:wheels")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    repair = ["auditwheel", "repair", "--plat=manylinux_2_28_x86_64", "--only-plat", built]
    run(*repair, "--wheel-dir", built.parent / "repaired", env={"PATH": path})
    (repaired,) = (built.parent / "repaired").iterdir()
    folder = unpack(repaired, HOME / "manylinux" / "installed")
    run(sys.executable, ROOT / "tests/platforms/smoke.py", env={"PYTHONPATH": str(folder)})
    (ROOT / "dist").mkdir(exist_ok=True)
    print(" ", shutil.copy(repaired, ROOT / "dist"))


TESTS = [cross_compile, musl, old_glibc, posix_c, arm_c, windows_c]
TESTS += [posix_python, arm_python, windows_python]
STEPS = {step.__name__.replace("_", "-"): step for step in [*TESTS, manylinux_wheel]}


def outcome_of(name, arguments):
    """A failure does not stop the later steps, since the whole run is long."""
    print(name, flush=True)
    start, outcome = time.monotonic(), "passed"
    try:
        STEPS[name](arguments)
    except (AssertionError, subprocess.TimeoutExpired):
        traceback.print_exc()
        outcome = "FAILED"
    print(f"{name}: {outcome} in {time.monotonic() - start:.0f} s", flush=True)
    return outcome


def main(words):
    split = words.index("--") if "--" in words else len(words)
    if unknown := set(words[:split]) - set(STEPS):
        sys.exit(f"there is no step {min(unknown)!r}; choose from {', '.join(STEPS)}")
    names, arguments = words[:split] or list(STEPS)[: len(TESTS)], words[split + 1 :]
    if failed := [name for name in names if outcome_of(name, arguments) != "passed"]:
        sys.exit(f"these steps failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
