"""Compilers, emulators and other systems' Pythons. Each is installed on first need."""

import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tests.c.toolchain import ROOT, run

HOME = ROOT / "build" / "platforms"
VERSION = "{}.{}".format(*sys.version_info)
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "--quiet"]
# It has a link to `/`, which would trap any tool that walks this tree.
WINE_FOLDER = Path.home() / ".cache" / "tfptr" / "wine"
WINE_ENVIRONMENT = {
    "WINEPREFIX": str(WINE_FOLDER),
    "WINEDEBUG": "-all",
    # No offers of .NET, a browser or a debugger. Python comes with Microsoft's own C library.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
}


def debian(*packages):
    if subprocess.run(["dpkg", "--status", *packages], capture_output=True).returncode:
        install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages]
        run("apt-get", "update", "-qq")
        run(*install, env={"DEBIAN_FRONTEND": "noninteractive"}, timeout=None)


def conda(name, platform, packages, then=lambda prefix: None):
    prefix = HOME / "tools" / name
    if not (prefix / "installed").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        where = ["--prefix", prefix, "--platform", platform, "--channel", "conda-forge"]
        run("micromamba", "create", "--yes", "--quiet", *where, *packages.split(), timeout=None)
        then(prefix)
        (prefix / "installed").touch()
    return prefix


def pip_for(platforms, folder, *requirements):
    options = [f"--platform={each}" for each in platforms] + ["--only-binary=:all:", "--upgrade"]
    run(*PIP, *options, "--target", folder, *requirements, timeout=None)


def zig(target):
    if not find_spec("ziglang"):
        run(*PIP, "--group", f"{ROOT / 'pyproject.toml'}:cross", timeout=None)
    return f"{sys.executable} -m ziglang cc -target {target}"


@cache
def old_glibc():
    """The folder that stands for `/` on a system with glibc 2.28."""
    prefix = conda("glibc", "linux-64", "sysroot_linux-64=2.28 libgcc")
    return prefix / "x86_64-conda-linux-gnu" / "sysroot"


def old_glibc_compiler():
    root = old_glibc()
    return f"cc --sysroot={root} -B{root}/usr/lib64"


@cache
def qemu():
    debian("gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user-static")
    return "qemu-aarch64-static", "-L", "/usr/aarch64-linux-gnu"


@cache
def wine():
    debian("gcc-mingw-w64-x86-64-win32", "wine", "wine64")
    if not WINE_FOLDER.exists():
        WINE_FOLDER.parent.mkdir(parents=True, exist_ok=True)
        run("wine", "winecfg", "-v", "win10", env=WINE_ENVIRONMENT)
    return ("env", *(f"{name}={value}" for name, value in WINE_ENVIRONMENT.items()), "wine")


def arm_python():
    """A prefix whose `bin/emulated` starts Python, and is its `sys.executable`."""

    def finish(prefix):
        platforms = ["manylinux_2_28_aarch64", "manylinux2014_aarch64"]
        packages = prefix / "lib" / f"python{VERSION}" / "site-packages"
        pip_for(platforms, packages, "cffi", "numpy", "pytest", "hypothesis", "setuptools")
        script = prefix / "bin" / "emulated"
        script.write_text(
            f'#!/bin/sh\nexec {" ".join(qemu())} -0 "$0" {prefix}/bin/python{VERSION} "$@"\n'
        )
        script.chmod(0o755)

    return conda(f"arm-{VERSION}", "linux-aarch64", f"python={VERSION}", finish)


def windows_python():
    def finish(prefix):
        # NumPy 2.2 calls a function that Wine 8 lacks. pip would leave out colorama, since it asks
        # about this system and not the target.
        packages = ["cffi", "numpy<2.2", "pytest", "colorama", "hypothesis"]
        pip_for(["win_amd64"], prefix / "Lib" / "site-packages", *packages)

    return conda(f"windows-{VERSION}", "win-64", f"python={VERSION}", finish)
