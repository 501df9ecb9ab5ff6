"""`PointerScope`, which closes the pointers made inside its block."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.c_api import (
    AnyPointer,
    Done,
    P,
    i64,
    is_plain,
    referent,
)
from tfptr.core.pointer import Pointer
from tfptr.core.scope_blocks import (
    Block,
    current_blocks,
    is_ours,
    is_suspended,
    open_block,
    parked,
    running_task,
    unscoped,
)
from tfptr.core.share import (
    COUNTED,
    Share,
    close_share,
    is_open,
    members_ended,
    retain_share,
    whole_of,
)
from tfptr.core.state import as_pointer, as_pointer_class, null_error, share_in
from tfptr.errors import ArgumentError
from tfptr.runtime import is_iterable

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from typing_extensions import Self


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
        scope._has_repeats |= share.attachments > 0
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
    _has_repeats: cython.bint  # or may have

    def __cinit__(self) -> None:
        self._members = []

    def __init__(self, *classes: type[Pointer] | Iterable[type[Pointer]] | None) -> None:
        given: Any = classes or None
        if len(classes) == 1 and (
            classes[0] is None or (is_iterable(classes[0]) and not isinstance(classes[0], Pointer))
        ):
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
        if not self._has_repeats:
            return self._size
        with cython.critical_section(self):
            members = list(self._members)
        return len({share_of_member(each) for each in members} - {None})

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
    if not pointer._address or not is_open(share):
        return None
    if not remove_member(scope, share) and not has_left(share):
        raise ArgumentError(f"this {type(pointer).__name__} is not attached to this scope")
    return share


def is_in_scope(share: Share) -> bool:
    return share.attachments > 0
