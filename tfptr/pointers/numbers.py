"""`NumberPointer`: JavaCPP's `get` and `put` overloads, for every number type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, overload

from tfptr.errors import ArgumentError, ArgumentTypeError, MismatchError, ReadOnlyError
from tfptr.pointers.arguments import (
    MISSING,
    as_integer,
    as_span,
    is_integer,
    is_iterable,
    wrong_type,
)
from tfptr.pointers.arrays import ArrayPointer
from tfptr.pointers.core import COLD, PointerCore
from tfptr.pointers.foreign import buffer_address, buffer_of, holds, is_untyped
from tfptr.pointers.runtime import ADDRESS_SPACE, LONG_JOB, lib, move_bytes, read_bytes, view_at
from tfptr.pointers.watchers import announce, listening

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import SupportsIndex

    from numpy.typing import NDArray
    from typing_extensions import Buffer, Self

    from tfptr.pointers.scalars import Scalar

    Array = list[Any] | Buffer | NDArray[Any]
    Values = Iterable[Any] | Buffer

T = TypeVar("T")

_zeroed = lib.tfp_py_zeroed
_uninitialized = lib.tfp_py_uninitialized
_copy = lib.tfp_py_copy
_new_object = object.__new__


def sized_constructor(size: int) -> Callable[..., None]:
    """`__init__` for elements of this size. Allocation is the hottest path there is, so the size is
    bound here and not looked up, and `_own` is spelled out."""

    def __init__(
        self: NumberPointer[Any], source: object = None, /, *more: Any, allocator: object = None
    ) -> None:
        if type(source) is int and not more and allocator is None:
            try:
                handle = _zeroed(source * size)
            except OverflowError:
                handle = 0
            if handle:
                self._handle = handle
                self._lease = None
                self._length = COLD
                self._position = 0
                self._limit = self._capacity = source
                if listening:
                    announce(self)
                return
        self._construct(source, more, allocator)

    return __init__


class NumberPointer(ArrayPointer, Generic[T]):
    __slots__ = ()

    _scalar: ClassVar[Scalar]

    def __init__(self, source: object = None, /, *more: Any, allocator: object = None) -> None:
        self._construct(source, more, allocator)

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: object) -> None:
        if isinstance(source, PointerCore) and not more and allocator is None:
            self._cast(source)
        elif isinstance(source, str):
            self._construct_text(source, more, allocator)
        elif more or isinstance(source, (list, tuple, bytes)):
            self._construct_copy((source, *more) if more else source, allocator)
        elif is_integer(source):
            self._allocate(source, allocator)
        elif self._point_at(source):
            if allocator is not None:
                raise ArgumentError("allocator= is for new memory, but this pointer shares memory")
        else:
            self._construct_copy(source if is_iterable(source) else [source], allocator)

    def _construct_text(self, text: str, more: tuple[Any, ...], allocator: object) -> None:
        raise ArgumentTypeError(f"a {type(self).__name__} cannot hold text")

    def _construct_copy(self, values: Any, allocator: object) -> None:
        is_encoded = type(values) is bytes and self._scalar.code == "b"
        self._construct_units(values if is_encoded else self._encode(values), allocator)

    def _construct_units(self, data: Any, allocator: object) -> None:
        count = len(data) // self._size
        if type(data) is bytes and allocator is None and (handle := _copy(data, len(data))):
            self._own(handle, count)
        else:
            self._allocate(count, allocator, False)._write(data)

    @classmethod
    def uninitialized(cls, count: SupportsIndex, *, allocator: object = None) -> Self:
        """`count` elements that hold whatever was there before, 64-byte aligned."""
        pointer = _new_object(cls)
        is_plain = type(count) is int and allocator is None and 0 <= count < 1 << 48
        if is_plain and (handle := _uninitialized(count * cls._size)):  # type: ignore[operator]
            return pointer._own(handle, count)  # type: ignore[arg-type]
        return pointer._allocate(count, allocator, False)

    # ---- One element ----

    def _pack(self, value: object) -> bytes:
        return self._scalar.pack(value)

    def _view_items(self) -> None:
        position, limit, lease = self._position, self._limit, self._share()
        memory, offset = lease.memory, self._address - lease.start + position * self._size
        self._length = COLD
        if memory is not None and 0 <= offset <= lease.end - lease.start:
            view = memoryview(lease.buffer(memory))[offset:]
            self._items = view[: len(view) - len(view) % self._size].cast(self._scalar.code)
            self._length = max(0, limit - position)
            lease.add_dependent(self)
            if (position, limit) != (self._position, self._limit):
                self._revoke()  # another thread moved it meanwhile

    def _element(self, index: int) -> Any:
        size = self._size
        address, _held = self._access(index * size, size)
        if (uses := self._length) < -1:
            self._length = uses + 1
        elif uses == -1:
            self._view_items()
        return self._scalar.unpack_from(ADDRESS_SPACE, address)[0]

    def _set_element(self, index: int, value: Any) -> None:
        size = self._size
        address, _held = self._access(index * size, size, True)
        ADDRESS_SPACE[address : address + size] = self._pack(value)
        if (uses := self._length) < -1:
            self._length = uses + 1
        elif uses == -1:
            self._view_items()

    @overload
    def get(self, index: SupportsIndex = 0, /) -> T: ...  # type: ignore[overload-overlap]
    @overload
    def get(self, array: Array, /) -> Self: ...
    @overload
    def get(self, array: Array, offset: SupportsIndex, length: SupportsIndex, /) -> Self: ...
    def get(self, first: Any = 0, offset: Any = None, length: Any = None, /) -> Any:
        """`get()` and `get(i)` read the element at, or `i` past, the position.

        `get(array)` and `get(array, offset, length)` fill a list or a writable buffer from the
        position, and return the pointer. Only the allocation bounds them, not the limit.
        """
        if type(first) is int and offset is None:
            if first >= 0 and self._length >= 0:
                try:
                    return self._items[first]
                except (IndexError, TypeError):  # `_items` is None if a close got in between
                    pass
            return self._element(first)
        if is_integer(first) and offset is None and length is None:
            return self._element(as_integer(first, "the index"))
        return self._get_array(first, offset, length)

    @overload
    def put(self, value: T | Values | PointerCore, /) -> Self: ...
    @overload
    def put(self, index: SupportsIndex, value: T, /) -> Self: ...
    @overload
    def put(self, array: Values, offset: SupportsIndex, length: SupportsIndex, /) -> Self: ...
    @overload
    def put(self, first: T, second: T, /, *more: T) -> Self: ...
    def put(self, first: Any, value: Any = MISSING, /, *more: Any) -> Self:
        """`put(v)` and `put(i, v)` write the element at, or `i` past, the position.

        `put(array)`, `put(array, offset, length)` and `put(a, b, c)` write several from the
        position, and `put(pointer)` copies the bytes of that pointer's position..limit. A value
        that does not fit raises, and then nothing is written. Returns the pointer.
        """
        if type(first) is int and first >= 0 and self._length >= 0 and not more:
            try:
                if value is not MISSING:
                    self._items[first] = value
                    return self
            except (IndexError, ValueError, TypeError):
                pass
        return self._put(first, value, more)

    def _put(self, first: Any, value: Any, more: tuple[Any, ...]) -> Self:
        if value is MISSING and type(first) in (int, float):
            self._set_element(0, first)
        elif value is not MISSING and not more and is_integer(first):
            self._set_element(as_integer(first, "the index"), value)
        elif value is MISSING and (first is None or isinstance(first, PointerCore)):
            self._put_pointer(first)
        elif not self._is_array(first):
            if value is MISSING:
                self._set_element(0, first)
            else:
                self._write(self._encode((first, value, *more)))
        elif value is MISSING:
            self._write(self._encode(first))
        elif len(more) == 1:
            self._write(self._encode(first, value, more[0]))
        else:
            raise ArgumentTypeError("put() takes an array alone, or with an offset and a length")
        return self

    @overload
    def __getitem__(self, key: SupportsIndex, /) -> T: ...
    @overload
    def __getitem__(self, key: slice, /) -> Self: ...
    def __getitem__(self, key: Any, /) -> Any:
        if type(key) is int and key >= 0 and key < self._length:
            try:
                return self._items[key]
            except (IndexError, TypeError):
                pass
        return self._get_item(key)

    def __setitem__(self, key: SupportsIndex | slice, value: Any, /) -> None:
        if type(key) is int and key >= 0 and key < self._length:
            try:
                self._items[key] = value
                return
            except (IndexError, ValueError, TypeError):
                pass
        self._set_item(key, value)

    def __iter__(self) -> Iterator[T]:
        return iter(self.asBuffer() if self._checked_length() else ())  # type: ignore[arg-type]

    def tolist(self) -> list[T]:
        """The elements of position..limit."""
        return self._read_list(self._checked_length())

    # ---- Many elements ----

    def _is_array(self, value: Any) -> bool:
        if type(value) in (int, float) or isinstance(value, str):
            return False
        if getattr(value, "ndim", 1) == 0:
            return False
        return is_iterable(value) or buffer_of(value) is not None

    def _encode(self, values: Any, offset: object = None, length: object = None) -> Any:
        """Some of `values` as the bytes of this pointer's elements, with no copy if they are."""
        view = None if isinstance(values, (list, tuple)) else buffer_of(values)
        if view is None:
            sequence = values if isinstance(values, (list, tuple)) else list(values)
            start, count = as_span(len(sequence), offset, length)
            part = sequence if count == len(sequence) else sequence[start : start + count]
            return self._pack_all(part)
        if is_untyped(view) and self._size > 1:
            raise MismatchError(
                f"plain bytes could be {self._scalar.name} values or their encoding; "
                "pass a list, or a BytePointer to copy the bytes"
            )
        start, count = as_span(view.nbytes // view.itemsize, offset, length)
        if view.c_contiguous and holds(view, self._scalar):
            return (
                view.cast("B")[start * self._size : (start + count) * self._size] if count else b""
            )
        import numpy

        array = numpy.asarray(view).reshape(-1)[start : start + count]
        if holds(view, self._scalar):
            return array.tobytes()
        return memoryview(self._scalar.cast_array(array)).cast("B")  # type: ignore[arg-type]

    def _pack_all(self, values: Any) -> bytes:
        return self._scalar.pack_all(values)

    def _write(self, data: Any, offset: int = 0) -> None:
        size = len(data)
        address, _held = self._overwrite(offset, size)
        if size < LONG_JOB:
            ADDRESS_SPACE[address : address + size] = data
        else:
            move_bytes(address, buffer_address(memoryview(data)), size)

    def _read_list(self, count: int) -> list[Any]:
        address, _held = self._access(0, count * self._size)
        return view_at(address, count * self._size).cast(self._scalar.code).tolist()

    def _get_array(self, array: Any, offset: object, length: object) -> Self:
        if isinstance(array, list):
            start, count = as_span(len(array), offset, length)
            array[start : start + count] = self._read_list(count)
            return self
        view = buffer_of(array)
        if view is None or not view.ndim:
            raise wrong_type("get()'s argument", "an index, a list or a writable buffer", array)
        if view.readonly:
            raise ReadOnlyError(f"get() cannot fill a read-only {type(array).__name__}")
        if not holds(view, self._scalar):
            raise MismatchError(f"get() needs a buffer of {self._scalar.name}, not {view.format!r}")
        start, count = as_span(view.nbytes // self._size, offset, length)
        first, size = start * self._size, count * self._size
        address, _held = self._access(0, size)
        if not view.c_contiguous:
            import numpy

            target = numpy.asarray(view)
            source = numpy.frombuffer(read_bytes(address, size), target.dtype)
            target.flat[start : start + count] = source
        elif size >= LONG_JOB:
            move_bytes(buffer_address(view) + first, address, size)
        elif size:
            view.cast("B")[first : first + size] = view_at(address, size)
        return self

    def _set_slice(self, indices: range, values: Any) -> None:
        if isinstance(values, NumberPointer):
            values = values.numpy() if len(values) else []
        data = self._encode(values) if self._is_array(values) else self._pack(values) * len(indices)
        size = self._size
        if len(data) != len(indices) * size:
            raise ArgumentError(
                f"cannot assign {len(data) // size} values to {len(indices)} elements"
            )
        if indices.step == 1:
            self._write(data, indices.start * size)
        elif indices:
            reach = (max(indices[0], indices[-1]) + 1) * size
            address, _held = self._access(0, reach, True)
            stop, code = indices.stop if indices.stop >= 0 else None, self._scalar.code
            typed = memoryview(bytes(data)).cast(code)
            view_at(address, reach).cast(code)[indices.start : stop : indices.step] = typed

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._reduce_by_value(protocol)
