"""`PointerScope`: closes the pointers made while it is open."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from tfptr.errors import ArgumentError, ArgumentTypeError
from tfptr.pointers.arguments import is_iterable
from tfptr.pointers.core import as_pointer
from tfptr.pointers.lease import OWNED
from tfptr.pointers.lifetime import CLOSED
from tfptr.pointers.pointer import Pointer, as_pointer_class
from tfptr.pointers.runtime import LOCK, lib
from tfptr.pointers.watchers import (
    INDEXING,
    current_runner,
    index_scopes,
    listening,
    scope_stack,
    scopes_of,
    unindexed,
)

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from typing_extensions import Self

P = TypeVar("P", bound=Pointer)


def _own_scopes() -> list[PointerScope]:
    runner = current_runner()
    return [scope for scope in scope_stack.get() if scope._runner is runner]


def _key(pointer: Pointer) -> int:
    """The same for a pointer and its casts."""
    return pointer._counted_handle() or id(pointer._share())


class PointerScope:
    """Closes, newest first, the owning pointers that its thread or asyncio task makes while it is
    open: from construction until `close()` or the end of its `with` block.

    `PointerScope(IntPointer, FloatPointer)`, or a list of classes, takes only those and leaves the
    rest to the enclosing scope. Attaching adds one to a pointer's count and closing takes it away.
    """

    _members: dict[int, Pointer]
    _runner: object = None  # the thread or task that it belongs to, while it is open

    def __init__(self, *classes: type[Pointer] | Iterable[type[Pointer]] | None) -> None:
        given: Any = classes or None
        if len(classes) == 1 and (classes[0] is None or is_iterable(classes[0])):
            given = classes[0]
        self._for_classes = None if given is None else [as_pointer_class(each) for each in given]
        self._classes = tuple(self._for_classes or ())
        self._repeats: dict[int, int] = {}
        self._reference = ref(self)
        self._only_here = (self._reference,)
        self._members = {}
        self._recent: list[Pointer] = []  # newer than the members, and in no other scope
        self._extended = False
        self._open()

    def _open(self) -> None:
        scope_stack.set((self, *_own_scopes()) if scope_stack.get() else (self,))
        self._runner = current_runner()
        listening.add(id(self))

    def __del__(self) -> None:
        try:
            listening.discard(id(self))
            unindexed.pop(self._reference, None)
            for key in list(self._members):
                self._leave(key)
        except (AttributeError, TypeError):  # the constructor failed, or Python is shutting down
            pass

    def __enter__(self) -> Self:
        if self._runner is None:
            self._open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        """The number of pointers attached."""
        self._index()
        return len(self._members)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        state = "closed" if self._runner is None else "open"
        return f"<PointerScope, {state}, with {len(self)} pointers>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("cannot pickle or copy a PointerScope")

    @staticmethod
    def getInnerScope() -> PointerScope | None:
        """The innermost open scope of this thread or task."""
        return next(PointerScope.getScopeIterator(), None)

    @staticmethod
    def getScopeIterator() -> Iterator[PointerScope]:
        """The open scopes of this thread or task, innermost first."""
        return iter(_own_scopes())

    def forClasses(self) -> list[type[Pointer]] | None:
        """The classes that the scope was made for."""
        return self._for_classes and list(self._for_classes)

    def attach(self, pointer: Pointer, /) -> Self:
        """Adds one to the pointer's count, to be taken away when the scope closes."""
        as_pointer(pointer, "the pointer")
        if not self._accepts(pointer):
            names = ", ".join(each.__name__ for each in self._classes)
            raise ArgumentError(f"this scope takes only {names}, not a {type(pointer).__name__}")
        if pointer.referenceCount() >= 0 or pointer._share().kind is not OWNED:
            self._add(pointer.retainReference())
        return self

    def detach(self, pointer: Pointer, /) -> Self:
        """Takes the scope's count away now, which closes a pointer that has no other. To let a
        pointer outlive the scope, use `keep`."""
        if self._remove(pointer):
            pointer.releaseReference()
        return self

    def keep(self, pointer: P, /) -> P:
        """Moves the pointer to the enclosing scope, or to ordinary Python lifetime; returns it."""
        if not self._remove(pointer):
            raise pointer._null_error()
        scopes = _own_scopes()
        outer = scopes[scopes.index(self) + 1 :] if self in scopes else scopes
        for scope in outer:
            if scope._accepts(pointer):
                scope._add(pointer)
                return pointer
        if handle := pointer._counted_handle():
            lib.tfp_py_unretain(handle)
        return pointer

    def extend(self) -> Self:
        """Makes the next `close()` leave the pointers open, for the one after it."""
        self._extended = True
        return self

    def close(self) -> None:
        """Stops taking pointers, and takes its count away from each that it has."""
        self._runner = None
        scope_stack.set(tuple([scope for scope in scope_stack.get() if scope._runner is not None]))
        if self._extended:
            self._extended = False
        else:
            self._empty(lib.tfp_py_close_unretained, lib.tfp_py_release)
        if not self._members and not self._recent:
            listening.discard(id(self))
            unindexed.pop(self._reference, None)

    def deallocate(self) -> None:
        """Closes every attached pointer whatever its count. The scope stays open."""
        self._empty(lib.tfp_py_close, lib.tfp_py_close)

    def _empty(self, end_recent: Any, end_member: Any) -> None:
        """Recent pointers lack the scope's count, and others may retain them while this runs."""
        with LOCK:
            recent, self._recent = self._recent, []
        while recent:
            pointer = recent.pop()
            handle = pointer._handle
            if handle and (outcome := end_recent(handle)):
                if pointer._lease is not None or outcome != CLOSED:
                    pointer._finish_closing(handle, outcome)
        while self._members:
            try:
                key, pointer = self._members.popitem()
            except KeyError:  # another thread closed the last one
                return
            self._leave(key)
            for _ in range(1 + self._repeats.pop(key, 0)):
                pointer._end(end_member)

    def _index(self) -> None:
        with LOCK:
            # The scope's own thread may add more meanwhile, so its entry must go first. The
            # stand-in keeps other threads from finding nothing to index and a count out of date.
            unindexed[INDEXING] = None
            unindexed.pop(self._reference, None)
            batch = self._recent[:]
            del self._recent[: len(batch)]
            for pointer in batch:
                if key := pointer._handle:
                    lib.tfp_py_retain(key)
                    self._members[key] = pointer
                    scopes_of[key] = scopes_of.get(key, ()) + self._only_here
            unindexed.pop(INDEXING, None)

    def _drop_newest(self, key: int) -> Pointer | None:
        """The pointer that is closed early is usually the last one made, and needs no indexing."""
        with LOCK:
            recent = self._recent
            last = len(recent) - 1  # not -1: the scope's own thread appends without the lock
            return recent.pop(last) if last >= 0 and recent[last]._handle == key else None

    def _accepts(self, pointer: Pointer) -> bool:
        return not self._classes or isinstance(pointer, self._classes)

    def _add(self, pointer: Pointer) -> None:
        key = _key(pointer)
        index_scopes()
        listening.add(id(self))
        with LOCK:
            if key in self._members:
                self._repeats[key] = self._repeats.get(key, 0) + 1
            else:
                self._members[key] = pointer
                scopes_of[key] = scopes_of.get(key, ()) + self._only_here

    def _remove(self, pointer: Pointer) -> bool:
        """Undoes one attachment. False if the pointer is closed, and so has left already."""
        as_pointer(pointer, "the pointer")
        key = _key(pointer)
        self._index()
        with LOCK:
            if self._repeats.get(key):
                self._repeats[key] -= 1
                return True
            member = self._members.pop(key, None)
        if member is not None:
            self._leave(key)
        elif not pointer.isNull():
            raise ArgumentError(f"this {type(pointer).__name__} is not attached to this scope")
        return member is not None

    def _leave(self, key: int) -> None:
        with LOCK:
            scopes = scopes_of.pop(key, ())
            if scopes is not self._only_here:
                if others := tuple([each for each in scopes if each is not self._reference]):
                    scopes_of[key] = others

    def _forget(self, key: int) -> None:
        self._members.pop(key, None)
        self._repeats.pop(key, None)
