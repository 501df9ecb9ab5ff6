"""`PointerScope`, which closes the pointers made inside its block, and `unscoped`."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

import cython

from tfptr.core.c_api import Dynamic, context_value, generator_of, thread_serial, u64
from tfptr.core.pointer import Pointer, as_pointer, as_pointer_class, null_error, share_in
from tfptr.core.share import (
    MAX_COUNT,
    Share,
    close_share,
    is_counted,
    memory_of,
    whole_of,
)
from tfptr.errors import ArgumentError, ArgumentTypeError, RangeError
from tfptr.runtime import is_iterable

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from typing_extensions import Self

    AnyPointer = Pointer  # Cython would refuse anything else with an error of its own
    P = TypeVar("P", bound=Pointer)

# Weak references, innermost first. Another task or thread may inherit them, so each is checked.
open_blocks = cython.declare(Dynamic, ContextVar("tfptr_scopes"))

modules = cython.declare(dict, sys.modules)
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
def enclosing_generator() -> Any:
    """The innermost one on the stack, apart from those that `contextmanager` drives."""
    try:
        frame = sys._getframe()
    except ValueError:  # called from C alone
        return None
    while frame is not None:
        generator, frame = generator_of(frame), frame.f_back
        if type(generator) is GeneratorType or type(generator) is AsyncGeneratorType:
            if frame is None or frame.f_globals.get("__name__") != "contextlib":
                return generator
    return None


@cython.cclass
class Block:
    """A stretch of a program: what one thread, task or generator runs between two calls."""

    __weakref__: object
    _thread: u64  # 0 while it is not open
    _task: Any  # this and the next are weak references, or None
    _generator: Any

    def __reduce__(self) -> Any:
        raise ArgumentTypeError(f"cannot pickle or copy a {type(self).__name__}")


@cython.cfunc
def is_suspended(block: Block) -> cython.bint:
    generator = block._generator and block._generator()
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
    return task is None if block._task is None else task is not None and block._task() is task


@cython.cfunc
def open_block(block: Block) -> cython.void:
    task, generator = running_task(), enclosing_generator()
    # If a generator that is suspended now goes on, that will be inside this block.
    suspended, outer = [], []
    for reference in context_value(open_blocks) or ():
        other: Block = reference()
        if other is not block and is_ours(other, task):
            (suspended if is_suspended(other) else outer).append(reference)
    open_blocks.set((*suspended, ref(block), *outer))
    block._task = None if task is None else ref(task)
    block._generator = None if generator is None else ref(generator)
    block._thread = thread_serial()


@cython.cfunc
def enclosing_scopes() -> list[Any]:
    """Innermost first, as far as an `unscoped` block."""
    task, scopes = running_task(), []
    for reference in context_value(open_blocks) or ():
        block: Block = reference()
        if is_ours(block, task) and not is_suspended(block):
            if not isinstance(block, PointerScope):
                break
            scopes.append(block)
    return scopes


@cython.cfunc
@cython.inline
def attach_to_scope(pointer: Pointer, share: Share) -> cython.void:
    references: tuple[Any, ...] = context_value(open_blocks)
    if references is None:
        return
    for reference in references:
        block: Block = cython.cast(Block, reference())
        if block is None or not block._thread:
            continue
        if is_ours(block, running_task()) and not is_suspended(block):
            if not isinstance(block, PointerScope):
                return
            if accepts(cython.cast(PointerScope, block), pointer):
                add_member(cython.cast(PointerScope, block), pointer, share)
                return


@cython.cfunc
@cython.inline
def accepts(scope: PointerScope, pointer: Pointer) -> cython.bint:
    return not scope._classes or isinstance(pointer, scope._classes)


@cython.cfunc
def add_member(scope: PointerScope, pointer: Pointer, share: Share) -> cython.void:
    """A share lists the scope once for each time that it is attached."""
    members = scope._members
    members.setdefault(share, pointer)
    while True:
        with cython.critical_section(share):
            before = share.scopes
        after: tuple[Any, ...] = scope._alone if before is None else before + scope._alone
        with cython.critical_section(share):
            is_open: cython.bint = share.memory is not None or share.parent is not None
            can_add: cython.bint = is_open and share.count < MAX_COUNT
            if can_add and share.scopes is before:
                share.scopes = after
                share.count += is_counted(share)
                return
        if not can_add:
            break
    if not is_open or not any([each is members for each in before or ()]):
        members.pop(share, None)
    if is_open:
        raise RangeError("this pointer's reference count is at its maximum")


@cython.cfunc
def remove_member(scope: PointerScope, share: Share) -> cython.bint:
    """Undoes one attachment, but not its count. False if there is none."""
    members = scope._members
    is_done: cython.bint = False
    while not is_done:
        with cython.critical_section(share):
            before = share.scopes
        if before is None:
            return False
        after, is_last = None, before is scope._alone
        if not is_last:
            others = [each for each in before if each is not members]
            repeats: cython.Py_ssize_t = len(before) - len(others)
            if not repeats:
                return False
            after, is_last = tuple(others) + scope._alone * (repeats - 1), repeats == 1
        with cython.critical_section(share):
            is_done = share.scopes is before
            if is_done:
                share.scopes = after
    if is_last:
        members.pop(share, None)
    return True


@cython.cfunc
def take_count_back(share: Share) -> cython.void:
    with cython.critical_section(share):
        share.count -= share.count > 0


@cython.cfunc
def empty_scope(
    scope: PointerScope, closes: cython.bint, whatever_count: cython.bint
) -> cython.void:
    while scope._members:
        try:
            share, _pointer = scope._members.popitem()
        except KeyError:  # another thread has closed the last one
            return
        while remove_member(scope, share):
            if closes:
                close_share(share, whatever_count)
            else:
                take_count_back(share)


@cython.no_gc_clear
@cython.cclass
class PointerScope(Block):
    """PointerScope(*classes)\n--\n
    Closes, newest first, the owning pointers that are made inside its block.

    It is open from construction until `close()` or the end of its `with` block. It takes nothing from
    other threads and asyncio tasks, nothing while the generator that opened it is suspended, and
    nothing once no one refers to it.

    `PointerScope(IntPointer, FloatPointer)`, or a list of classes, takes only those and leaves the
    rest to the enclosing scope. Attaching adds one to a pointer's count and closing takes it away.
    """

    _members: dict[Any, Any]  # by share, a pointer
    _alone: tuple[Any, ...]  # the `scopes` of a share that is attached only here
    _classes: tuple[Any, ...] | None
    _is_extended: cython.bint

    def __cinit__(self) -> None:
        self._members = {}
        self._alone = (self._members,)

    def __init__(self, *classes: type[Pointer] | Iterable[type[Pointer]] | None) -> None:
        given: Any = classes or None
        if len(classes) == 1 and (classes[0] is None or is_iterable(classes[0])):
            given = classes[0]
        self._classes = None if given is None else tuple([as_pointer_class(each) for each in given])
        open_block(self)

    def __dealloc__(self) -> None:
        empty_scope(self, False, False)

    def __enter__(self) -> Self:
        if not self._thread:
            open_block(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        """The number of pointers attached."""
        return len(self._members)

    def __bool__(self) -> cython.bint:
        return True

    def __repr__(self) -> str:
        return f"<PointerScope, {'open' if self._thread else 'closed'}, with {len(self)} pointers>"

    @staticmethod
    def getInnerScope() -> PointerScope | None:
        """The innermost scope that would take a pointer made here."""
        return next(iter(enclosing_scopes()), None)

    @staticmethod
    def getScopeIterator() -> Iterator[PointerScope]:
        """All such scopes, innermost first."""
        return iter(enclosing_scopes())

    def forClasses(self) -> list[type[Pointer]] | None:
        """The classes that the scope was made for."""
        return None if self._classes is None else list(self._classes)

    def attach(self, pointer: AnyPointer, /) -> Self:
        """Adds one to the pointer's count, to be taken away when the scope closes."""
        checked = as_pointer(pointer, "the pointer")
        if not accepts(self, checked):
            names = ", ".join([each.__name__ for each in self._classes or ()])
            raise ArgumentError(f"this scope takes only {names}, not a {type(pointer).__name__}")
        add_member(self, checked, whole_of(share_in(checked)))
        return self

    def detach(self, pointer: AnyPointer, /) -> Self:
        """Takes the scope's count away now, which closes a pointer that has no other. To let a
        pointer outlive the scope, use `keep`."""
        share = detached_share(self, as_pointer(pointer, "the pointer"))
        if share is not None:
            close_share(share, False)
        return self

    def keep(self, pointer: P, /) -> P:
        """Moves the pointer to the enclosing scope, or to ordinary Python lifetime; returns it."""
        checked, scopes = as_pointer(pointer, "the pointer"), enclosing_scopes()
        share = detached_share(self, checked)
        if share is None:
            raise null_error(checked)
        take_count_back(share)
        for scope in scopes[scopes.index(self) + 1 :] if self in scopes else scopes:
            if accepts(scope, checked):
                add_member(scope, checked, share)
                break
        return pointer

    def extend(self) -> Self:
        """Makes the next `close()` leave the pointers open, for the one after it."""
        self._is_extended = True
        return self

    def close(self) -> None:
        """Stops taking pointers, and takes its count away from each that it has."""
        was_extended, self._is_extended, self._thread = self._is_extended, False, 0
        if not was_extended:
            empty_scope(self, True, False)

    def deallocate(self) -> None:
        """Closes every attached pointer whatever its count. The scope stays open."""
        empty_scope(self, True, True)


@cython.cfunc
def detached_share(scope: PointerScope, pointer: Pointer) -> Share | None:
    """None if the pointer is null, and so has left already."""
    share = whole_of(share_in(pointer))
    if remove_member(scope, share):
        return share
    if pointer._address and memory_of(share) is not None:
        raise ArgumentError(f"this {type(pointer).__name__} is not attached to this scope")
    return None


def is_in_scope(share: Share) -> bool:
    return bool(share.scopes)


@cython.final
@cython.cclass
class unscoped(Block):
    """unscoped()\n--\n
    `with tfptr.unscoped():` keeps the enclosing scopes from taking what is made in its block.

    Use it for a pointer that must outlive its caller's scope, such as an entry of a cache.
    """

    def __enter__(self) -> None:
        open_block(self)

    def __exit__(self, *exception: object) -> None:
        self._thread = 0
