"""Builds the tests' own C, on Windows with the compiler that builds tfptr there."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

WINDOWS = sys.platform == "win32"


def shared_library(source, library, *options):
    arguments = [*map(str, ["-shared", "-pthread", "-o", library, source, *options])]
    if "CC_OUTSIDE_WINE" in os.environ:
        compile_outside_wine(arguments, library.with_suffix(".status"))
    elif WINDOWS:
        subprocess.run([sys.executable, "-m", "ziglang", "cc", "-O1", *arguments], check=True)
    else:
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, "-fPIC", *arguments], check=True)
    return library


def compile_outside_wine(arguments, status):
    """Zig does not run under Wine 8. Wine can start a Linux program, but not wait for one."""
    command = f"{os.environ['CC_OUTSIDE_WINE']} -O1 {shlex.join(arguments)}; echo $? >'{status}'"
    script = status.with_suffix(".sh")
    script.write_bytes(command.replace("Z:", "").replace("\\", "/").encode())
    line, startup = f"sh {script.as_posix().removeprefix('Z:')}", subprocess.STARTUPINFO()
    subprocess._winapi.CreateProcess("Z:/bin/sh", line, None, None, False, 0, None, None, startup)
    deadline = time.monotonic() + 600
    while not (status.exists() and status.read_text()) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert status.read_text() == "0\n"


def extension(builder, name, source, folder, include=Path()):
    """The path of a cffi module in API mode, which also exports the functions of `source`."""
    options = {"include_dirs": [str(include)], "extra_compile_args": ["-O0"]}
    builder.set_source(name, source, py_limited_api=False, **options)
    if not WINDOWS:
        return builder.compile(str(folder))
    python = Path(sys.base_prefix)
    builder.emit_c_code(str(folder / f"{name}.c"))
    options = ["-DMS_WIN64", "-D_CFFI_NO_LIMITED_API", f"-I{include}", f"-I{python / 'include'}"]
    options += [python / "libs" / "python{}{}.lib".format(*sys.version_info)]
    options += ["-Ddllexport="]  # where nothing is marked for export, everything is exported
    return str(shared_library(folder / f"{name}.c", folder / f"{name}.pyd", *options))
