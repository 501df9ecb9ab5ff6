"""`Pointer`: the fields of every pointer, and the methods that must be quick or indivisible."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import cython

from tfptr.core.access import fill, range_size, window_of
from tfptr.core.adoption import adopt_usual, cffi_extent, point_at
from tfptr.core.allocation import allocate_elements, allocate_values
from tfptr.core.arrays import arrange, as_dtype
from tfptr.core.c_api import (
    Borrowed,
    Bytes,
    Dynamic,
    Name,
    P,
    PyBUF_ANY_CONTIGUOUS,
    PyBytes_FromStringAndSize,
    PyObject_CheckBuffer,
    PyVectorcall_NARGS,
    Shape,
    Switch,
    call_class_as_usual,
    constructs_like,
    exact_method,
    export_as,
    i64,
    is_index,
    layout_in,
    new_array,
    times,
    tune_class,
)
from tfptr.core.layout import Layout
from tfptr.core.numbers import Numbers
from tfptr.core.numpy_api import numpy_api
from tfptr.core.share import (
    Share,
    close_share,
    count_of,
    is_open,
    memory_in,
    retain_share,
    whole_of,
)
from tfptr.core.state import (
    NO_SHARE,
    UNDECLARED,
    as_field,
    bind,
    cast_from,
    concrete_class,
    memory_at_position,
    move_address,
    new_pointer,
    share_in,
    state_size,
)
from tfptr.core.text import allocate_text
from tfptr.core.views import PLAIN_BYTES, is_listed, new_view, share_buffer
from tfptr.runtime import MISSING, as_long, as_long_count, ffi

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import SupportsIndex

    from numpy.typing import DTypeLike, NDArray
    from typing_extensions import Self


from_buffer = cython.declare(Dynamic, ffi.from_buffer)
C_ORDER = cython.declare(Dynamic, "C")


@cython.no_gc_clear
@cython.cclass
class Pointer:
    """Pointer(source=None, /, *more, allocator=None)\n--\n
    The compiled part of `tfptr.Pointer`. Its subclasses supply the methods that start with an
    underscore, for the overloads that are not the common ones."""

    __weakref__: object
    _share: Share
    _layout: Layout
    _kept: Any  # see __getbuffer__
    _pending: Any  # an empty handle's parent, or the watches of a function's `with` blocks
    _address: i64  # of element 0; it stays when the share ends
    _position: i64
    _limit: i64
    _capacity: i64
    _is_original: cython.bint  # not a cast
    _is_receiving: cython.bint  # a call is about to fill this handle

    def __cinit__(self) -> None:
        self._share = NO_SHARE
        self._layout = cython.cast(Layout, layout_in(type(self)))

    def __init__(self, source: Any = MISSING, /, *more: Any, allocator: Any = None) -> None:
        if more or allocator is not None or not construct(self, source):
            self._construct(source, more, allocator)

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: Any) -> None:
        raise NotImplementedError

    def _dtype(self) -> Any:
        raise NotImplementedError

    def address(self) -> int:
        """The address of element 0, whatever the position; 0 once the pointer is closed."""
        return self._address if is_open(share_in(self)) else 0

    def __bool__(self) -> cython.bint:
        return self._address != 0 and is_open(share_in(self))

    def setNull(self) -> None:
        """Makes this one pointer null, and frees nothing."""
        self._address = 0

    @overload
    def position(self, /) -> int: ...
    @overload
    def position(self, position: SupportsIndex, /) -> Self: ...
    @cython.binding(False)
    def position(self, position: Any = MISSING, /) -> Any:
        """position($self, position=..., /)\n--\n
        Gets or sets the element at which `get`, `put`, views and C calls start."""
        if position is MISSING:
            return self._position
        self._position = as_field(position, "the position", as_long)
        return self

    @overload
    def limit(self, /) -> int: ...
    @overload
    def limit(self, limit: SupportsIndex, /) -> Self: ...
    def limit(self, limit: Any = MISSING, /) -> Any:
        """Gets or sets the element at which views, indexing and bulk calls end."""
        if limit is MISSING:
            return self._limit
        self._limit = as_field(limit, "the limit", as_long_count)
        return self

    @overload
    def capacity(self, /) -> int: ...
    @overload
    def capacity(self, capacity: SupportsIndex, /) -> Self: ...
    def capacity(self, capacity: Any = MISSING, /) -> Any:
        """Gets the capacity, or sets it and the limit.

        It never widens an allocation whose size is known. On foreign memory it is your statement
        that so many elements exist, and tfptr believes it.
        """
        if capacity is MISSING:
            return self._capacity
        count: i64 = as_field(capacity, "the capacity", as_long_count)
        state_size(self, count)
        self._limit = self._capacity = count
        return self

    @overload
    def getPointer(self, index: SupportsIndex = 0, /) -> Self: ...
    @overload
    def getPointer(self, kind: type[P], index: SupportsIndex = 0, /) -> P: ...
    def getPointer(self, first: Any = 0, index: Any = 0, /) -> Any:
        """A cast whose address is `index` elements on. Given a class, it is of that class, with
        the position, limit and capacity converted to its elements."""
        is_class: cython.bint = isinstance(first, type)
        cast = new_pointer(concrete_class(first) if is_class else type(self))
        cast_from(cast, self)
        # JavaCPP's subclasses override one form.
        if is_class or is_untyped_pointer(self):
            cast._position = max(0, cast._position)
        size: i64 = self._layout.size
        new_size: i64 = cast._layout.size
        if size != new_size:
            cast._position = times(cast._position, size) // new_size
            cast._limit = times(cast._limit, size) // new_size
            cast._capacity = times(cast._capacity, size) // new_size
        move_address(cast, as_field(index if is_class else first, "the index", as_long))
        return cast

    def offsetAddress(self, index: SupportsIndex, /) -> Self:
        """Moves this pointer's address by `index` elements, and its limit and capacity back."""
        move_address(self, as_field(index, "the index", as_long))
        return self

    @classmethod
    def adopt(
        cls,
        address: Any,
        count: SupportsIndex | None = None,
        deallocator: Callable[[Any], object] | None = None,
        *,
        background: Switch = False,
    ) -> Self:
        """Takes over `count` elements of foreign memory.

        `address` is an integer, a cffi or ctypes pointer, or a Pointer. Without a count, only text
        can be read until `capacity(n)` states one. `deallocator` is a C function that takes the
        pointer or its address, or a Python callable that is given an integer. It runs once, on the
        thread that lets go last, or with `background` on another. Without one, nothing is counted
        or freed. If this call refuses, the memory is still yours.
        """
        owner: Self | None = (
            adopt_usual(cls, address, count, deallocator) if background is False else None
        )
        return cls._adopt(address, count, deallocator, background) if owner is None else owner

    @classmethod
    def _adopt(cls, address: Any, count: Any, deallocator: Any, background: Any) -> Self:
        raise NotImplementedError

    def close(self) -> None:
        """Takes one from the count, as `releaseReference` does. It never fails.

        Once closed, the pointer and its casts are null. Memory that a view or a stored pointer
        still uses stays valid, and its deallocator waits, until the last of those goes.
        """
        close_share(share_in(self), False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def retainReference(self) -> Self:
        """Adds one to the count, which starts at 0."""
        retain_share(whole_of(share_in(self)))
        return self

    def releaseReference(self) -> bool:
        """Takes one from the count, closes the pointer unless some is left, and says if it did."""
        return close_share(share_in(self), False)

    def referenceCount(self) -> int:
        """The count, which casts share; -1 if the pointer is closed or owns nothing."""
        return count_of(share_in(self))

    def fill(self, byte: SupportsIndex, /) -> Self:
        """Sets every byte of position..limit to the low byte of `byte`, as memset does."""
        fill(self, byte, range_size(self))
        return self

    def zero(self) -> Self:
        """Sets position..limit to zero."""
        fill(self, 0, range_size(self))
        return self

    def asByteBuffer(self) -> memoryview:
        """A memoryview of the bytes of position..limit."""
        return memoryview(window_of(self, None))

    def __bytes__(self) -> bytes:
        view = window_of(self, None)
        return PyBytes_FromStringAndSize(cython.cast(Bytes, view.address), view.size)

    def asBuffer(self) -> memoryview:
        """A memoryview of position..limit, with the pointer's element type."""
        return memoryview(window_of(self, self._layout))

    def numpy(
        self,
        shape: SupportsIndex | Sequence[SupportsIndex] | None = None,
        dtype: DTypeLike | None = None,
        *,
        order: Name = "C",
        strides: Sequence[SupportsIndex] | None = None,
    ) -> NDArray[Any]:
        """A NumPy array over position..limit, with no copy.

        `shape` may hold one -1, and `dtype` reads the same bytes as another type. `order="F"` has
        the first index move fastest. With `strides`, in bytes, the array may skip some of them.
        """
        layout = cython.cast(Layout, layout_in(type(self)))
        if layout.dtype is None:
            layout.dtype = self._dtype()
        view = window_of(self, None)
        if shape is not None or dtype is not None or strides is not None or order is not C_ORDER:
            chosen = layout.dtype if dtype is None else as_dtype(dtype)
            array: NDArray[Any] = arrange(view, chosen, shape, order, strides)
            return array
        form: Shape = cython.declare(Shape)
        form.rank, form.is_fortran, form.has_strides = 1, False, False
        is_bytes: cython.bint = layout.array_type is None and not layout.kind
        form.sizes[0] = view.size if is_bytes else cython.cdiv(view.size, layout.size)
        return new_array(
            numpy_api(), layout.dtype, cython.address(form), view.address, view.is_readonly, view
        )

    @property
    def cdata(self) -> Any:
        """A cffi object at the position, to pass to C. It is an array that ends at the limit where
        the size is known; a `void *` for read-only memory and for a PointerPointer, which so fits
        any `T **`; `ffi.NULL` for a null pointer."""
        if not self._address:
            return ffi.NULL
        address: i64 = 0
        share, layout = share_in(self), self._layout
        memory = memory_at_position(self, share, cython.address(address))
        size: i64 = max(0, share.end - address) if address >= share.start else 0
        if self._limit > self._position:
            size = min(size, times(self._limit - self._position, layout.size))
        if share.is_readonly or layout.array_type is None:
            ctype = PLAIN_BYTES.pointer_type
        else:
            ctype = layout.array_type if size or share.is_sized else layout.pointer_type
        return from_buffer(ctype, new_view(memory, address, size))

    def __getbuffer__(self, buffer: cython.pointer[cython.Py_buffer], flags: cython.int) -> None:
        memory = memory_in(share_in(self))
        export_as(self._exporter(), buffer, flags)
        if flags & PyBUF_ANY_CONTIGUOUS == PyBUF_ANY_CONTIGUOUS:
            # That is how `np.ndarray(buffer=p)` asks, and it then keeps only the pointer.
            empty: set[Any] = set()
            with cython.critical_section(self):
                self._kept = empty if self._kept is None else self._kept
            self._kept.add(memory)

    def __releasebuffer__(self, buffer: cython.pointer[cython.Py_buffer]) -> None:
        """Without this method, `np.frombuffer` too would keep only the pointer."""

    def _exporter(self) -> Any:
        return window_of(self, self._layout)


def declare_class(cls: Any, layout: Layout | None = None) -> None:
    """Every subclass of Pointer passes through here. With no layout, it keeps its base's."""
    if layout is not None:
        cls._class_layout = layout
        for name in ("get", "put", "position") if issubclass(cls, Numbers) else ():
            if getattr(cls, name) is getattr(Numbers, name):
                setattr(cls, name, exact_method(cls, getattr(cls, name)))
    tune_class(cls, Pointer, cls._class_layout, call_class)


@cython.cfunc
def call_class(
    cls: Any, arguments: cython.pointer[Borrowed], count: cython.size_t, names: Borrowed
) -> Any:
    if names != cython.NULL or PyVectorcall_NARGS(count) > 1 or not constructs_like(cls, Pointer):
        return call_class_as_usual(cls, arguments, count, names)
    pointer = new_pointer(cls)
    source = cython.cast(object, arguments[0]) if PyVectorcall_NARGS(count) else MISSING
    if not construct(pointer, source):
        pointer._construct(source, (), None)
    return pointer


@cython.cfunc
def is_untyped_pointer(pointer: Pointer) -> cython.bint:
    """Whether its class is `tfptr.Pointer` itself."""
    return cython.cast(Dynamic, type(pointer)).__base__ is Pointer


@cython.cfunc
@cython.inline
def construct(pointer: Pointer, source: Any) -> cython.bint:
    """The common constructors. False if `source` needs another."""
    layout = pointer._layout
    if layout.allocates and is_index(source):
        allocate_elements(pointer, source, True, None, False)
    elif source is MISSING and layout.allocates and not layout.kind:
        allocate_elements(pointer, 1, True, None, False)
    elif isinstance(source, Pointer) and layout is not UNDECLARED:
        cast_from(pointer, source)
    elif not (layout.kind and layout.array_type is not None) and not is_untyped_pointer(pointer):
        return False
    elif layout.kind and (is_listed(source) or type(source) is bytes):
        return allocate_values(pointer, source)
    elif type(source) is str and layout.encoding is not None:
        allocate_text(pointer, source)
    elif PyObject_CheckBuffer(source):  # a ctypes pointer is a buffer of rank 0
        return wrap(pointer, source, 1)
    elif (extent := cffi_extent(source)) is not None:
        point_at(pointer, source, extent[0], extent[1])
    else:
        return False
    return True


@cython.ccall
def wrap(pointer: Pointer, source: Any, least_rank: cython.int = 0) -> cython.bint:
    """Points at a buffer's memory. False for a NumPy number."""
    share = share_buffer(source, pointer._layout, type(pointer), least_rank)
    if share is not None:
        bind(
            pointer, share, share.start, cython.cdiv(share.end - share.start, pointer._layout.size)
        )
    return share is not None
