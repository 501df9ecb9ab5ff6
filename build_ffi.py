"""Builds the extensions: the C runtime through cffi, and the compiled Python through Cython.

setuptools finds this through pyproject.toml. Run directly, it builds them, or the ones named, in
place.
"""

import ast
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from os import environ
from pathlib import Path

from cffi import FFI
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
CSRC = ROOT / "csrc"
CORE = ROOT / "tfptr" / "core"

NATIVE = "tfptr._native"

# The core's files become one module, so that their calls to each other are C calls. They run in
# this order.
CORE_FILES = """interrupts memory share table holders links layout views numpy_api arrays state
    pointer access allocation text finalizers adoption heap sequence numbers pointers scope_blocks
    scope arena vector splicing vector_loop capsules families handle user_data conversion watches
    callbacks arguments calls fields library inbox garbage cycles exit""".split()
COMPILED = {
    "tfptr.core._compiled": [f"tfptr/core/{name}.py" for name in CORE_FILES],
    "tfptr.framework.buffer_data": ["tfptr/framework/buffer_data.py"],
    "tfptr.framework.dims": ["tfptr/framework/dims.py"],
    "tfptr.batching.transfer": [
        f"tfptr/batching/{name}"
        for name in "c_types.pxd reading.py transfer.py results.py sending.py sequences.py".split()
    ],
    "tfptr.batching.scheduling": ["tfptr/batching/requests.py", "tfptr/batching/scheduling.py"],
    "tfptr.tf.calls": [
        f"tfptr/tf/{name}" for name in ("c_types.pxd", "lists.py", "tensors.py", "calls.py")
    ],
}

DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "boundscheck": False,
    "freethreading_compatible": True,
    "infer_types": True,
    "unraisable_tracebacks": False,
    "linetrace": bool(environ.get("TFPTR_COVERAGE")),
}

# cffi drops the GIL and saves errno around every call. Beside a busy thread, getting the GIL back
# costs milliseconds, so calls keep it. Those that can block drop it themselves, or go through
# ffi.addressof, which does.
PREAMBLE = """
static inline uint64_t general_to_u64(PyObject *number) { return _cffi_to_c_u64(number); }

void tfp_py_errno_restore(void) { _cffi_restore_errno(); }
void tfp_py_errno_save(void) { _cffi_save_errno(); }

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
#define _cffi_to_c_i64(x) (sizeof(long) == 8 ? PyLong_AsLong(x) : PyLong_AsLongLong(x))
#define _cffi_to_c_u64(x) (PyLong_CheckExact(x) ? PyLong_AsSize_t(x) : general_to_u64(x))

#include "tfptr.c"
#include "binding/interpreter.h"

static atomic_bool has_tracked;

void tfp_py_track(intptr_t key, size_t size) {
    if (!PyTraceMalloc_Track(TFP_PY_TRACEMALLOC_DOMAIN, (uintptr_t)key, size))
        TFP__SET(has_tracked, true);
}

void tfp_py_untrack(intptr_t key) {
    if (TFP__GET(has_tracked))
        PyTraceMalloc_Untrack(TFP_PY_TRACEMALLOC_DOMAIN, (uintptr_t)key);
}

void *tfp_py_gil_drop(bool wanted) { return wanted ? PyEval_SaveThread() : NULL; }

void tfp_py_gil_take(void *dropped) {
    if (dropped)
        PyEval_RestoreThread(dropped);
}

void tfp_py_call_in_python(void (*function)(void)) {
    PyGILState_STATE before = PyGILState_Ensure();
    function();
    PyGILState_Release(before);
}

bool tfp_py_is_python_thread(void) { return PyGILState_GetThisThreadState(); }

bool tfp_py_decref_here(uintptr_t object) {
    PyThreadState *own = PyGILState_GetThisThreadState();
    if (!own || own != _PyThreadState_UncheckedGet())
        return false;
    Py_DECREF((PyObject *)object);
    return true;
}
"""

# tfptr/core/inbox.py defines these.
PYTHON_FUNCTIONS = """
extern "Python" void tfp_py_deliver_messages(void);
extern "Python" void tfp_py_serve_inbox(void);
"""


def declarations(header: Path) -> str:
    """The parts of a header that are marked as plain C."""
    marked = r"/\* cdef: begin \*/(.*?)/\* cdef: end \*/"
    return "\n".join(re.findall(marked, header.read_text(encoding="utf-8"), re.DOTALL))


def write_native(folder: Path) -> Path:
    binding = CSRC / "binding"
    ffi = FFI()
    for header in [CSRC / "tfptr.h", *sorted(binding.glob("*.h"))]:
        ffi.cdef(declarations(header))
    ffi.cdef(PYTHON_FUNCTIONS)
    includes = "".join(f'#include "binding/{each.name}"\n' for each in sorted(binding.glob("*.c")))
    ffi.set_source(NATIVE, PREAMBLE + includes)
    ffi.emit_c_code(str(folder / "native.c"))
    return folder / "native.c"


def is_for_type_checkers(node: ast.AST) -> bool:
    """Cython would run these. Imports of the core's own files count, since it is one module."""
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__" or f"{node.module}".startswith("tfptr.core.")
    if isinstance(node, ast.FunctionDef):
        return "overload" in map(ast.unparse, node.decorator_list)
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def write_compiled(name: str, folder: Path) -> Path:
    """Includes each file with its line numbers kept, for errors and coverage."""
    module = ["from __future__ import annotations", "from c_api cimport *"]
    imported: set[str] = set()
    for file in COMPILED[name]:
        if file.endswith(".pxd"):
            module.append(f'include "{ROOT / file}"')
            continue
        source = (ROOT / file).read_text(encoding="utf-8")
        lines, tree = source.splitlines(), ast.parse(source)
        for statement in tree.body:
            if isinstance(statement, ast.ImportFrom) and not is_for_type_checkers(statement):
                imported.update(each.asname or each.name for each in statement.names)
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt) and is_for_type_checkers(node):
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
                last = node.end_lineno or first
                lines[first - 1 : last] = [""] * (last - first + 1)
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text("\n".join(lines) + "\n", encoding="utf-8")
        module.append(f'include "{file}"')
    # As C variables, imported names are quick to reach, and still there while Python shuts down.
    module.insert(2, f"cdef object {', '.join(sorted(imported - {'Any', 'TYPE_CHECKING'}))}")
    (folder / "module.pyx").write_text("\n".join(module) + "\n", encoding="utf-8")
    directives = ",".join(f"{key}={value}" for key, value in DIRECTIVES.items())
    if name == "tfptr.core._compiled":  # it has no negative index
        directives += ",wraparound=False"
    options = ["--module-name", name, "-I", str(CORE), "-X", directives]
    subprocess.run([sys.executable, "-m", "cython", *options, "module.pyx"], cwd=folder, check=True)
    # Like any extension's, its frames stay out of tracebacks. That halves the code to compile, and
    # Cython would mix up the included files in them.
    output = folder / "module.c"
    code = output.read_text(encoding="utf-8").replace('__Pyx_AddTraceback("', 'NO_TRACEBACK("')
    # So an exception may have no traceback, which a `return` in an `except` block would release.
    code = code.replace("__Pyx_DECREF(__pyx_t_", "__Pyx_XDECREF(__pyx_t_")
    # In a file of this size the compiler runs out of patience, and ignores a plain `inline`.
    code = re.sub(
        r"CYTHON_INLINE(?= [^(\n]*__pyx_f_)", "inline __attribute__((always_inline))", code
    )
    output.write_text(code, encoding="utf-8")
    return output


class BuildExtension(build_ext):
    """Generates each extension's one source file, then compiles it."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.force = self.parallel = True

    def build_extension(self, ext: Extension) -> None:
        folder = Path(self.build_temp).resolve() / ext.name
        folder.mkdir(parents=True, exist_ok=True)
        source = write_native(folder) if ext.name == NATIVE else write_compiled(ext.name, folder)
        extra_flags = shlex.split(environ.get("TFPTR_CFLAGS", ""))
        ext.sources = [str(source)]
        ext.include_dirs = [str(CSRC), str(CORE)]
        ext.define_macros = [("_CFFI_NO_LIMITED_API", None)]
        if DIRECTIVES["linetrace"]:  # coverage.py hears only sys.settrace's events from Cython
            ext.define_macros += [("CYTHON_TRACE", "1"), ("CYTHON_USE_SYS_MONITORING", "0")]
        ext.extra_compile_args = ["-O2", "-g0", *extra_flags]
        ext.extra_link_args = [*extra_flags]
        if self.plat_name.startswith("win"):
            return self.build_for_windows(ext, folder)
        if self.plat_name.startswith("linux"):
            ext.libraries = ["dl"]
            ext.extra_compile_args += ["-pthread", "-fno-semantic-interposition", "-fno-plt"]
            ext.extra_link_args += ["-pthread", "-Wl,-Bsymbolic"]
        super().build_extension(ext)

    def build_for_windows(self, ext: Extension, folder: Path) -> None:
        """Microsoft's compiler lacks GNU C. Zig's Clang has it, links the C library that Python
        uses, and does the same from Linux, where TFPTR_WINDOWS_PYTHON names the target's folder."""
        python = Path(environ.get("TFPTR_WINDOWS_PYTHON", sys.base_prefix))
        is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
        library = "python{}{}{}.lib".format(*sys.version_info[:2], "t" * is_free_threaded)
        processor = "aarch64" if self.plat_name.endswith("arm64") else "x86_64"
        macros = [*ext.define_macros, ("MS_WIN64", ""), ("NDEBUG", None)]
        macros += [("Py_GIL_DISABLED", "1")] * is_free_threaded
        command = [sys.executable, "-m", "ziglang", "cc", "-target", f"{processor}-windows-gnu"]
        command += ["-shared", "-fwrapv", *ext.extra_compile_args]
        command += [f"-D{name}" if value is None else f"-D{name}={value}" for name, value in macros]
        command += [f"-I{each}" for each in [*ext.include_dirs, python / "include"]]
        command += [*map(str, ext.sources), str(python / "libs" / library)]
        command += ["-lws2_32", "-lbcrypt", "-lntdll"]
        subprocess.run([*command, "-o", str(folder / "module.dll")], check=True)
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "module.dll", target)


class BuildPackage(build_py):
    """Also puts the runtime's header and sources in the package, for `tfptr.get_include()`."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            target = Path(self.build_lib) / "tfptr" / "include"
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(CSRC, target, ignore=shutil.ignore_patterns("binding"))


if __name__ == "__main__":
    extensions = [Extension(name, []) for name in sys.argv[1:] or [*COMPILED, NATIVE]]
    command = BuildExtension(Distribution({"ext_modules": extensions}))
    command.inplace = True
    command.ensure_finalized()
    command.run()
