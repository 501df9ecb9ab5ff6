"""`PointerScope`, which closes the pointers made inside its block, and `unscoped`."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any
from weakref import ref

import cython

from tfptr.core.c_api import (
    AnyPointer,
    Done,
    Dynamic,
    P,
    context_value,
    generator_of,
    i64,
    is_plain,
    referent,
    thread_serial,
    u64,
)
from tfptr.core.pointer import Pointer
from tfptr.core.share import (
    COUNTED,
    Share,
    close_share,
    members_ended,
    memory_in,
    retain_share,
    whole_of,
)
from tfptr.core.state import as_pointer, as_pointer_class, null_error, share_in
from tfptr.errors import ArgumentError, ArgumentTypeError
from tfptr.runtime import is_iterable

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from typing_extensions import Self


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


@cython.cfunc
def enclosing_scopes() -> list[Any]:
    """Innermost first, as far as an `unscoped` block."""
    task, scopes = running_task(), []
    for reference in current_blocks():
        block: Block = cython.cast(Block, reference())
        if is_ours(block, task) and not is_suspended(block):
            if not isinstance(block, PointerScope):
                break
            scopes.append(block)
    return scopes


@cython.cfunc
def attach_to_scope(pointer: Pointer, share: Share, references: tuple[Any, ...]) -> Done:
    if parked:
        references = current_blocks()
    for reference in references:
        block: Block = cython.cast(Block, referent(reference))
        if (
            block is not None
            and block._thread
            and is_ours(block, running_task())
            and not is_suspended(block)
        ):
            if type(block) is unscoped:
                break
            if accepts(cython.cast(PointerScope, block), pointer):
                return add_member(cython.cast(PointerScope, block), pointer, share)


@cython.cfunc
@cython.inline
def accepts(scope: PointerScope, pointer: Pointer) -> cython.bint:
    return not scope._classes or isinstance(pointer, scope._classes)


@cython.cfunc
@cython.inline
def share_of_member(member: Any) -> Share:
    return cython.cast(Share, member[0] if type(member) is tuple else member)


@cython.cfunc
@cython.inline
def has_left(share: Share | None) -> cython.bint:
    """A share leaves its scopes by ending, or by being disowned."""
    return (
        share is None
        or (share.kind == COUNTED and not share.is_owner)
        or (share.memory is None and share.parent is None)
    )


@cython.cfunc
@cython.inline
def member_slots(scope: PointerScope) -> i64:
    with cython.critical_section(scope):
        return len(scope._members)


@cython.cfunc
def add_member(scope: PointerScope, pointer: Pointer, share: Share) -> Done:
    if member_slots(scope) >= scope._next_sweep:
        sweep_members(scope)
    member = share if is_plain(pointer) else (share, pointer)  # its attributes may hold things
    retain_share(share)
    with cython.critical_section(scope, share):
        share.attachments += 1
        share.slot = len(scope._members)
        scope._members.append(member)
        scope._size += 1


@cython.cfunc
def sweep_members(scope: PointerScope) -> Done:
    """Forgets those that have left, so that a long-lived scope does not grow."""
    kept: list[Any] = []
    left: list[Any] = []
    with cython.critical_section(scope):
        members = scope._members
        if scope._swept_at != members_ended or len(members) != scope._size:
            scope._swept_at = members_ended
            for member in members:
                share = share_of_member(member)
                if has_left(share):
                    left.append(member)
                else:
                    share.slot = len(kept)
                    kept.append(member)
            scope._members, scope._size = kept, len(kept)
        scope._next_sweep = 64 + 2 * scope._size


@cython.cfunc
def remove_member(scope: PointerScope, share: Share) -> cython.bint:
    """Undoes one attachment, but not its count. False if there is none."""
    member = None
    with cython.critical_section(scope, share):
        members = scope._members
        at: cython.Py_ssize_t = share.slot
        if at >= len(members) or share_of_member(members[at]) is not share:
            at = len(members) - 1 if share.attachments else -1
            while at >= 0 and share_of_member(members[at]) is not share:
                at -= 1
        if at >= 0:
            member, members[at] = members[at], None
            share.attachments -= 1
            scope._size -= 1
    return member is not None


@cython.cfunc
def take_count_back(share: Share) -> Done:
    with cython.critical_section(share):
        share.count -= share.count > 0


@cython.cfunc
def empty_scope(scope: PointerScope, closes: cython.bint, whatever_count: cython.bint) -> Done:
    while member_slots(scope):  # a deallocator may add more
        members: list[Any] = []
        with cython.critical_section(scope):
            members, scope._members, scope._size = scope._members, members, 0
        while members:
            member = members.pop()
            share = share_of_member(member)
            if has_left(share):
                continue
            with cython.critical_section(share):
                share.attachments -= 1
            if closes:
                close_share(share, whatever_count)
            else:
                take_count_back(share)


@cython.no_gc_clear
@cython.cclass
class PointerScope(Block):
    """PointerScope(*classes)\n--\n
    Closes, newest first, the owning pointers that are made inside its block.

    It is open from construction until `close()` or the end of its `with` block. It takes nothing
    from other threads and asyncio tasks, nothing while the generator that opened it is suspended,
    and nothing once no one refers to it.

    `PointerScope(IntPointer, FloatPointer)`, or a list of classes, takes only those and leaves the
    rest to the enclosing scope. Attaching adds one to a pointer's count and closing takes it away.
    """

    __weakref__: object  # in Block, it would still work during __dealloc__
    _members: list[Any]  # for each attachment a share, or that and its pointer; None once undone
    _size: i64  # the members that are not None
    _next_sweep: i64
    _swept_at: i64
    _classes: tuple[Any, ...] | None
    _is_extended: cython.bint

    def __cinit__(self) -> None:
        self._members = []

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
        sweep_members(self)
        return self._size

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
        if share is not None and not has_left(share):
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
    if not pointer._address or memory_in(share) is None:
        return None
    if not remove_member(scope, share) and not has_left(share):
        raise ArgumentError(f"this {type(pointer).__name__} is not attached to this scope")
    return share


def is_in_scope(share: Share) -> bool:
    return share.attachments > 0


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
