"""Interrupts a call at each moment when CPython can run a signal handler in it.

A handler that makes its own signal pending again runs at the very next such moment. So it can count
them, and raise at the one that it has been told to. That reaches windows of a few nanoseconds,
which a timer would miss, and does so in the same way on every run.
"""

import ast
import copy
import ctypes
import gc
import inspect
import pickle
import random
import signal
import threading
import time
from _thread import interrupt_main
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np

import tfptr
from tests.describing import describe
from tests.support import SANITIZED, collector_off, ctypes_libc, held, unraisable
from tfptr import Pointer, PointerScope
from tfptr.core import Call
from tfptr.runtime import lib

# A leak of this many bytes shows in the C library's own figures.
LARGE = 1 << 22
SIGNAL = getattr(signal, "SIGUSR1", signal.SIGTERM)  # it is only simulated


class Interrupt(Exception):
    """As a timeout's handler would raise: nothing but its origin marks it as an interrupt."""


@dataclass(frozen=True)
class Case:
    """`call` runs after `setup`, in the same namespace, and is interrupted.

    The state is what the names that `setup` bound can show, and the expression `also`. Deallocators
    add to the list `log`, which is read once all those names have gone. `then` runs before they go.

    CPython can run a handler just after a call has returned, before its result is stored. Where
    that result needs freeing by hand, a case closes this window with `Call(...).result`.
    """

    setup: str
    call: str
    also: str = "None"
    then: str = ""
    steps: tuple = ()  # other calls whose outcome is allowed, for a `call` that is several
    watches_heap: bool = False
    seconds_to_settle: float = 0  # for work that an interrupt leaves to another thread

    def __str__(self):
        return " ".join(f"{self.call} after {self.setup or 'nothing'}".split())


class Countdown:
    """The signal handler."""

    def __init__(self, moment):
        self.moment, self.seen, self.is_armed, self.has_raised = moment, 0, True, False
        # Reading its `result` makes the signal pending, with no check for signals afterwards.
        self.again = Call(interrupt_main, SIGNAL)

    def __call__(self, number, frame):
        if not self.is_armed:
            return None
        if self.seen == self.moment:
            self.is_armed, self.has_raised = False, True
            raise Interrupt
        self.seen += 1
        return self.again.result

    def run(self, code, names):
        """Whether the interrupt reached this caller."""
        previous = signal.signal(SIGNAL, self)
        try:
            try:
                exec(code, names, self.again.result)
            finally:
                self.is_armed = False
            for _ in range(3):  # one that struck a deallocator is raised again about now
                carry_on()
        except Interrupt:
            return True
        finally:
            signal.signal(SIGNAL, previous)
        return False


def carry_on():
    pass


@cache
def compiled(source, mode="exec"):
    return compile(source, "<case>", mode)


class HeapFigures(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]


def heap_bytes():
    """Those that the C library has handed out, where it says."""
    if SANITIZED or not hasattr(ctypes_libc, "mallinfo2"):
        return 0
    Pointer.trimMemory()
    figures = ctypes.CFUNCTYPE(HeapFigures)(("mallinfo2", ctypes_libc))()
    return figures.mapped + figures.used


def process_state():
    return {
        "scopes": len(list(PointerScope.getScopeIterator())),
        "tracing": tfptr.core.is_tracing(),
        "numpy": np._core.multiarray.get_handler_name(),
        "limits": (Pointer.maxBytes(), Pointer.maxPhysicalBytes()),
        "background": lib.tfp_background(),
    }


def namespace(extra):
    public = {name: getattr(tfptr, name) for name in tfptr.__all__}
    modules = {"np": np, "copy": copy, "pickle": pickle, "tfptr": tfptr}
    return {**public, **modules, "Call": Call, "LARGE": LARGE, "log": [], **extra}


def on_another_thread(work):
    """Fails if `work` raises, or waits for a lock that was left held."""
    results = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(30)
    assert results, "another thread cannot go on"


def outcome(case, extra, act):
    """All that can be seen after `act(names)`, and after everything has then been dropped."""
    names, before = namespace(extra), held()
    heap_before = heap_bytes() if case.watches_heap else 0
    given, log = set(names), names["log"]
    exec(compiled(case.setup), names)
    subjects = sorted(set(names) - given - {"__builtins__"})
    act(names)
    seen = {name: describe(names.get(name)) for name in subjects if not name.startswith("_")}
    seen.update(process_state(), also=describe(eval(compiled(case.also, "eval"), names)))
    if case.then:
        on_another_thread(lambda: exec(compiled(case.then), names))
    names.clear()
    Pointer.deallocateReferences()
    deadline = time.monotonic() + case.seconds_to_settle
    while held() != before and time.monotonic() < deadline:
        time.sleep(0.001)
    seen["log"] = describe(log)
    seen["leaked"] = [now - then for now, then in zip(held(), before, strict=True)]
    seen["leaked from the heap"] = case.watches_heap and heap_bytes() - heap_before > LARGE // 2
    seen["left behind"] = process_state()
    return seen


def differences(seen, expected):
    return {key: (seen[key], expected[key]) for key in seen if seen[key] != expected[key]}


@contextmanager
def quiet_collector():
    """It frees nothing, so a cycle shows as a leak; and a report has few objects to search."""
    gc.freeze()
    try:
        with collector_off():
            yield
    finally:
        gc.unfreeze()


def check(case, max_moments=120, **extra):
    """Each interrupt reaches the caller, and leaves the old state or the new, no leak and no lock.

    A call with more than `max_moments` is interrupted at a random choice of them.
    """

    def after(source):
        return outcome(case, extra, lambda names: exec(compiled(source), names))

    def interrupted(countdown):
        def act(names):
            reached.append(countdown.run(compiled(case.call), names))

        reached = []
        return outcome(case, extra, act), reached[0]

    with quiet_collector(), unraisable() as lost:
        after(case.call)  # imports, and fills caches
        allowed = [after(source) for source in ("", case.call, *case.steps)]
        for each in allowed:
            assert not any(each["leaked"]) and not each["leaked from the heap"], each
        counter = Countdown(None)
        seen, reached = interrupted(counter)
        assert not reached and not differences(seen, allowed[1]), "a handler that returned did harm"
        assert counter.seen > 0
        moments = range(counter.seen)
        for moment in sorted(random.Random(1).sample(moments, min(max_moments, len(moments)))):
            countdown = Countdown(moment)
            seen, reached = interrupted(countdown)
            where = f"at moment {moment} of {counter.seen}"
            assert reached == countdown.has_raised and not lost, (
                f"lost the interrupt {where}: {lost}"
            )
            assert seen in allowed, (
                f"{where}, (got, old): {differences(seen, allowed[0])}\n"
                f"and (got, new): {differences(seen, allowed[1])}"
            )
        on_another_thread(lambda: after(case.call))


@contextmanager
def prepared(case, extra):
    names = namespace(extra)
    exec(compiled(case.setup), names)
    yield names
    exec(compiled(case.then), names)
    log = names["log"]  # deallocators may write to memory that it keeps
    names.clear()
    Pointer.deallocateReferences()
    log.clear()


# ---- Whether the cases cover every public call ----


def identity(owner, name):
    """The same for a method however many classes inherit it."""
    return next((base, name) for base in owner.__mro__ if name in vars(base))


def calls_in(case, **extra):
    """The public classes, functions and methods that the case's `call` uses."""
    found = set()
    with prepared(case, extra) as names:
        for node in ast.walk(ast.parse(case.call)):
            if isinstance(node, ast.Name) and inspect.isroutine(names.get(node.id)):
                found.add(names[node.id])
            subject, members = method_use(node)
            if subject is None or any(isinstance(each, ast.Call) for each in ast.walk(subject)):
                continue
            try:
                value = eval(ast.unparse(subject), names)
            except NameError:  # the call itself binds it
                continue
            if members == ["__call__"] and (isinstance(value, type) or inspect.isroutine(value)):
                found.add(value if isinstance(value, type) or inspect.isfunction(value) else None)
            elif not inspect.ismodule(value):
                owner = value if isinstance(value, type) else type(value)
                found.update(identity(owner, each) for each in members if each in dir(owner))
    return found


def method_use(node):
    if isinstance(node, ast.Attribute):
        return node.value, [node.attr]
    if isinstance(node, ast.Call):
        return node.func, ["__call__"]
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return node.value, ["__setitem__"]
    if isinstance(node, ast.withitem):
        entered = node.context_expr
        return entered.func if isinstance(entered, ast.Call) else entered, ["__enter__", "__exit__"]
    return None, []


def public_calls(values):
    """By name: each function, each class, and each method of these classes and of those in them."""
    found, unseen = {}, list(values)
    while unseen:
        value = unseen.pop()
        is_data = isinstance(value, type) and issubclass(value, (Exception, tuple, int))
        if not callable(value) or is_data or getattr(value, "_is_protocol", False):
            continue
        if value in found:
            continue
        found[value] = value.__qualname__
        for name in dir(value) if isinstance(value, type) else ():
            if name.startswith("_") and name not in ("__setitem__", "__call__", "__exit__"):
                continue
            member = getattr(value, name)
            if isinstance(member, type):
                unseen.append(member)
            elif callable(member):
                found.setdefault(identity(value, name), f"{value.__qualname__}.{name}")
    return found
