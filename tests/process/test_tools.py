"""Debuggers, `inspect`, type checkers, tracemalloc and gevent."""

import inspect
import re
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest

import tfptr
from tests.interrupting import compiled, outcome, quiet_collector

CLASSES = [each for each in map(vars(tfptr).get, tfptr.__all__) if isinstance(each, type)]
POINTER_CLASSES = [each for each in CLASSES if issubclass(each, tfptr.Pointer)]


def show_locals(frame, event, argument):
    for value in list(frame.f_locals.values()):
        if isinstance(value, tfptr.Pointer):
            for show in repr, str, bool, len:
                with suppress(Exception):
                    show(value)
    return show_locals


@pytest.mark.parametrize("package", ["core", "pointers", "binding", "framework"])
def test_a_debugger_that_shows_every_local_changes_nothing(package):
    def run(case, tracer):
        def act(names):
            previous = sys.gettrace()
            sys.settrace(tracer or previous)
            try:
                exec(compiled(case.call), names)
            finally:
                sys.settrace(previous)

        return outcome(case, module.NAMES, act)

    module = import_module(f"tests.{package}.test_interrupts")
    with quiet_collector():
        for case in module.CASES:
            assert run(case, show_locals) == run(case, None), str(case)


@pytest.mark.parametrize("kind", POINTER_CLASSES)
def test_inspect_finds_the_source_of_a_class(kind):
    assert inspect.getsource(kind).lstrip().startswith(f"class {kind.__name__}(")


MISTAKES = [
    lambda pointer: pointer + 1,
    lambda pointer: pointer.close(1),
    lambda pointer: pointer.position(1, 2),
    lambda pointer: pointer.put(),
    lambda pointer: pointer.put(object()),
    lambda pointer: pointer.numpy(1, 2, 3, 4, 5, 6),
    lambda pointer: pointer.nothing,
    lambda pointer: tfptr.Pointer.memcpy(pointer, 1, 1),
    lambda pointer: tfptr.PointerScope(type(pointer)).attach(1),
    lambda pointer: type(pointer)(object()),
    lambda pointer: type(pointer)(1, wrong=1),
]


@pytest.mark.parametrize("kind", [tfptr.FloatPointer, tfptr.PointerPointer, tfptr.TF_Buffer])
def test_errors_name_only_public_classes(kind):
    hidden = {base.__name__ for base in kind.__mro__} - {"object", *tfptr.__all__}
    for mistake in MISTAKES:
        with pytest.raises((TypeError, AttributeError)) as caught:
            mistake(kind(1))
        assert not re.search("|".join([*hidden, "_compiled"]), str(caught.value))


def test_a_type_checker_sees_every_name_of_a_star_import(run_python, tmp_path):
    pytest.importorskip("mypy")
    script = tmp_path / "star.py"
    script.write_text("from tfptr import *\n" + "".join(f"print({n})\n" for n in tfptr.__all__))
    assert "Success" in run_python(None, "-m", "mypy", "--follow-imports=silent", script)


def test_tracemalloc_may_stop_while_other_threads_allocate(run_python):
    script = """
        import os, threading, time, tracemalloc
        from tfptr import *
        if hasattr(os, "sched_setaffinity"):  # on one core, threads are stopped at any place
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        stop = threading.Event()
        def allocate():
            while not stop.is_set():
                FloatPointer(1 << 20), Arena().allocate(BytePointer, 1 << 22)
                TF_Buffer.newBufferFromString(FloatPointer(1 << 20))
        thread = threading.Thread(target=allocate)
        thread.start()
        end = time.monotonic() + 1
        while time.monotonic() < end:
            tracemalloc.start()
            time.sleep(0.001)
            tracemalloc.stop()
        stop.set()
        thread.join()
        print(stats().live_bytes)
    """
    assert run_python(script) == "0\n"


def test_background_deallocators_run_under_gevent(run_python):
    pytest.importorskip("gevent")
    script = """
        from gevent import monkey
        monkey.patch_all()
        import time
        from tfptr import *
        freed = []
        def slowly(address):
            time.sleep(0.01)
            freed.append(address)
        for address in 4096, 8192:
            BytePointer.adopt(address, 1, slowly, background=True)
        Pointer.deallocateReferences()
        print(sorted(freed))
    """
    needs_gil = {"PYTHON_GIL": "1"}  # or gevent turns it on, with a warning
    assert run_python(script, timeout=30, env=needs_gil) == "[4096, 8192]\n"


def test_the_manual_says_what_works_under_gevent():
    limits = Path(__file__).parents[2] / "docs" / "guarantees.md"
    assert "gevent" in limits.read_text(encoding="utf-8")
