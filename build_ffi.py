"""Builds tfptr._native: the C runtime and its binding, in cffi's out-of-line API mode.

setuptools finds this through pyproject.toml. Run directly, it builds the extension in place.
"""

import re
import shlex
import shutil
import sysconfig
from os import environ
from pathlib import Path

from cffi import FFI
from setuptools import Distribution, Extension
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
CSRC = ROOT / "csrc"
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# cffi drops the GIL and saves errno around every call. Beside a busy thread, getting the GIL back
# costs milliseconds, so calls keep it. Those that can block go through ffi.addressof, which does
# drop it.
PREAMBLE = """
static inline uint64_t general_to_u64(PyObject *number) { return _cffi_to_c_u64(number); }

#undef Py_BEGIN_ALLOW_THREADS
#undef Py_END_ALLOW_THREADS
#undef _cffi_restore_errno
#undef _cffi_save_errno
#define Py_BEGIN_ALLOW_THREADS {
#define Py_END_ALLOW_THREADS }
#define _cffi_restore_errno() ((void)0)
#define _cffi_save_errno() ((void)0)

/* cffi converts each 64-bit argument through a byte array, which is slow for an address. */
#undef _cffi_to_c_i64
#undef _cffi_to_c_u64
#define _cffi_to_c_i64 PyLong_AsLong
#define _cffi_to_c_u64(x) (PyLong_CheckExact(x) ? PyLong_AsSize_t(x) : general_to_u64(x))

static void *const tfp_py_add_pending_call = (void *)Py_AddPendingCall;
static void *const tfp_py_this_thread_state = (void *)PyGILState_GetThisThreadState;

#include "tfptr.c"
"""

INTERPRETER_DECLARATIONS = """
static void *const tfp_py_add_pending_call;
static void *const tfp_py_this_thread_state;
extern "Python" int tfp_py_collect_mail(void *);
"""


def declarations(header: Path) -> str:
    """The parts of a header that are marked as plain C."""
    marked = r"/\* cdef: begin \*/(.*?)/\* cdef: end \*/"
    return "\n".join(re.findall(marked, header.read_text(encoding="utf-8"), re.DOTALL))


def make_ffi() -> FFI:
    binding = sorted((CSRC / "binding").glob("*.h"))
    ffi = FFI()
    for header in [CSRC / "tfptr.h", *binding]:
        ffi.cdef(declarations(header))
    ffi.cdef(INTERPRETER_DECLARATIONS)
    includes = "".join(f'#include "binding/{header.stem}.c"\n' for header in binding)
    ffi.set_source("tfptr._native", PREAMBLE + includes)
    return ffi


class BuildExtension(build_ext):
    """Generates the extension's one source file, then compiles it."""

    def finalize_options(self) -> None:
        for extension in self.distribution.ext_modules or []:
            extension.py_limited_api = not FREE_THREADED  # type: ignore[attr-defined]
        super().finalize_options()

    def build_extension(self, ext: Extension) -> None:
        source = Path(self.build_temp) / "_native.c"
        source.parent.mkdir(parents=True, exist_ok=True)
        make_ffi().emit_c_code(str(source))
        extra_flags = shlex.split(environ.get("TFPTR_CFLAGS", ""))
        ext.sources = [str(source)]
        ext.include_dirs = [str(CSRC)]
        ext.libraries = ["dl"]
        ext.extra_compile_args = ["-O2", "-pthread", "-fno-semantic-interposition", *extra_flags]
        ext.extra_link_args = ["-pthread", "-Wl,-Bsymbolic", *extra_flags]
        self.force = True
        super().build_extension(ext)


class BuildPackage(build_py):
    """Also puts the runtime's header and sources in the package, for `tfptr.get_include()`."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            target = Path(self.build_lib) / "tfptr" / "include"
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(CSRC, target, ignore=shutil.ignore_patterns("binding"))


class BuildWheel(bdist_wheel):
    """One wheel for every Python from 3.10 on; free-threaded builds have no stable ABI."""

    def finalize_options(self) -> None:
        self.py_limited_api = False if FREE_THREADED else "cp310"
        super().finalize_options()


if __name__ == "__main__":
    command = BuildExtension(Distribution({"ext_modules": [Extension("tfptr._native", [])]}))
    command.inplace = True
    command.ensure_finalized()
    command.run()
