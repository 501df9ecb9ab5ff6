"""The stretches of a program that scopes cover, and which of them are running now."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any
from weakref import ref

import cython

from tfptr.core.c_api import (
    Dynamic,
    context_value,
    generator_of,
    i64,
    referent,
    thread_serial,
    u64,
)
from tfptr.errors import ArgumentTypeError

# Weak references, innermost first. Another task or thread may inherit them, so each is checked.
open_blocks = cython.declare(Dynamic, ContextVar("tfptr_scopes"))

# Past this many, the blocks of suspended generators wait in `parked`, by the generator's id.
MAX_SUSPENDED = cython.declare(i64, 8)
parked = cython.declare(dict[Any, Any], {})

modules = cython.declare(dict[Any, Any], sys.modules)
running_loop = cython.declare(Dynamic, None)
current_task = cython.declare(Dynamic, None)


@cython.cfunc
def running_task() -> Any:
    global running_loop, current_task
    if running_loop is None:
        asyncio = modules.get("asyncio")
        if asyncio is None or not hasattr(asyncio, "current_task"):  # it may be half imported
            return None
        current_task, running_loop = asyncio.current_task, asyncio._get_running_loop
    loop = running_loop()
    return None if loop is None else current_task(loop)


@cython.cfunc
def calling_frame() -> Any:
    try:
        return sys._getframe()
    except ValueError:  # called from C alone
        return None


@cython.cfunc
def enclosing_generator() -> Any:
    """The innermost one on the stack, apart from those that `contextmanager` drives."""
    frame: Dynamic = calling_frame()
    while frame is not None:
        generator, frame = generator_of(frame), frame.f_back
        if type(generator) is GeneratorType or type(generator) is AsyncGeneratorType:
            if frame is None or frame.f_globals.get("__name__") != "contextlib":
                return generator
    return None


@cython.cclass
class Block:
    """A stretch of a program: what one thread, task or generator runs between two calls."""

    _thread: u64  # 0 while it is not open
    _task: Any  # this and the next are weak references, or None
    _generator: Any

    def __reduce__(self) -> Any:
        raise ArgumentTypeError(f"cannot pickle or copy a {type(self).__name__}")


@cython.cfunc
@cython.inline
def is_suspended(block: Block) -> cython.bint:
    generator = None if block._generator is None else referent(block._generator)
    if generator is None:
        return False
    if type(generator) is GeneratorType:
        return not generator.gi_running and generator.gi_frame is not None
    return not generator.ag_running and generator.ag_frame is not None


@cython.cfunc
@cython.inline
def is_ours(block: Block | None, task: Any) -> cython.bint:
    if block is None or block._thread != thread_serial():
        return False
    return (
        task is None if block._task is None else task is not None and referent(block._task) is task
    )


@cython.cfunc
def park(references: list[Any]) -> cython.void:
    for reference in references:
        block: Block = cython.cast(Block, reference())
        generator = None if block is None else block._generator()
        if generator is not None:
            key = id(generator)
            entry: Dynamic = ref(generator, partial(parked.pop, key)), []
            parked.setdefault(key, entry)[1].append(reference)


@cython.cfunc
def current_blocks() -> tuple[Any, ...]:
    """Those of this context, after it has taken back the ones of generators that are running."""
    resumed: list[Any] = []
    frame: Dynamic = calling_frame() if parked else None
    while frame is not None:
        key, frame = id(generator_of(frame)), frame.f_back
        entry = parked.get(key)
        if entry is not None and [each for each in entry[1] if is_ours(each(), running_task())]:
            resumed += parked.pop(key, entry)[1]
    if resumed:
        open_blocks.set((*resumed, *(context_value(open_blocks) or ())))
    return context_value(open_blocks) or ()


@cython.cfunc
def open_block(block: Block) -> cython.void:
    task, generator = running_task(), enclosing_generator()
    # If a generator that is suspended now goes on, that will be inside this block.
    suspended: list[Any] = []
    outer: list[Any] = []
    for reference in current_blocks():
        other: Block = cython.cast(Block, reference())
        if other is not block and is_ours(other, task):
            (suspended if is_suspended(other) else outer).append(reference)
    if len(suspended) > MAX_SUSPENDED:
        park(suspended)
        suspended = []
    open_blocks.set((*suspended, ref(block), *outer))
    block._task = None if task is None else ref(task)
    block._generator = None if generator is None else ref(generator)
    block._thread = thread_serial()


@cython.final
@cython.cclass
class unscoped(Block):
    """unscoped()\n--\n
    `with tfptr.unscoped():` keeps the enclosing scopes from taking what is made in its block.

    Use it for a pointer that must outlive its caller's scope, such as an entry of a cache.
    """

    __weakref__: object

    def __dealloc__(self) -> None:
        """Without this, Cython would use Block's, which clears no weak references."""

    def __enter__(self) -> None:
        open_block(self)

    def __exit__(self, *exception: object) -> None:
        self._thread = 0
