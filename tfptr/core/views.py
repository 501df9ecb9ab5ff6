"""The buffer protocol, in both directions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.c_api import (
    FREE_THREADED,
    Bytes,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBuffer_IsContiguous,
    PyBytes_AS_STRING,
    PyObject_CheckBuffer,
    array_buffer,
    copy_buffer,
    fence,
    i64,
    release_buffer,
    strchr,
    take_buffer,
)
from tfptr.core.layout import Layout, is_format_of
from tfptr.core.memory import Guard, Memory, count_pin, new_memory
from tfptr.core.share import CLOSABLE, Share, new_share
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, MismatchError, NullPointerError
from tfptr.runtime import ffi

# Up to this many elements, converting each is quicker than having NumPy check and convert them.
SHORT_ARRAY = cython.declare(i64, 256)

PLAIN_BYTES = cython.declare(Layout, Layout())
PLAIN_BYTES.pointer_type = ffi.typeof("void *")  # type: ignore[has-type]


@cython.final
@cython.no_gc_clear
@cython.freelist(16)
@cython.cclass
class View:
    """A buffer of checked bytes. It pins them for its whole life, and not only while it is
    exported, because `np.ndarray(buffer=x)` keeps `x` and gives the export back."""

    memory = cython.declare(Memory, visibility="readonly")
    address = cython.declare(i64, visibility="readonly")
    size = cython.declare(cython.Py_ssize_t, visibility="readonly")
    count: cython.Py_ssize_t
    item_size: cython.Py_ssize_t
    format: bytes
    is_readonly: cython.bint
    is_pin: cython.bint  # it is counted in its Memory's Guard

    def __dealloc__(self) -> None:
        if self.is_pin:
            count_pin(self.memory, -1)

    if TYPE_CHECKING:

        def __buffer__(self, flags: int, /) -> memoryview: ...

    def __getbuffer__(self, buffer: cython.pointer[cython.Py_buffer], flags: cython.int) -> None:
        if self.is_readonly and flags & PyBUF_WRITABLE:
            raise BufferError("this memory is read-only")
        buffer.obj = self
        buffer.buf = cython.cast(Bytes, self.address)
        buffer.len, buffer.itemsize, buffer.ndim = self.size, self.item_size, 1
        buffer.readonly = self.is_readonly
        buffer.format = cython.cast(Bytes, self.format) if flags & PyBUF_FORMAT else cython.NULL
        buffer.shape = cython.address(self.count) if flags & PyBUF_ND else cython.NULL
        wants_strides: cython.bint = flags & PyBUF_STRIDES == PyBUF_STRIDES
        buffer.strides = cython.address(self.item_size) if wants_strides else cython.NULL
        buffer.suboffsets = buffer.internal = cython.NULL


@cython.ccall
def new_view(
    memory: Memory,
    address: i64,
    size: i64,
    is_readonly: cython.bint = False,
    layout: Layout | None = None,
) -> View:
    """Of the layout's numbers, if it has any; else of unsigned bytes."""
    view: View = View.__new__(View)
    items: Layout = layout if layout is not None and layout.kind else PLAIN_BYTES
    view.memory, view.address, view.size, view.is_readonly = memory, address, size, is_readonly
    view.is_pin = count_pin(memory, 1)
    if FREE_THREADED and view.is_pin:
        fence()
        if cython.cast(Guard, memory.guard).enders:
            raise NullPointerError("another thread is closing or invalidating this memory's handle")
    view.format, view.item_size = items.format, items.size
    view.count = size if items.size == 1 else cython.cdiv(size, items.size)
    return view


@cython.final
@cython.no_gc_clear
@cython.freelist(16)
@cython.cclass
class Export:
    """Another object's buffer, which stays where it is while this lives."""

    source: Any
    buffer: cython.Py_buffer
    is_exported: cython.bint

    def __dealloc__(self) -> None:
        if self.is_exported:
            release_buffer(self.source, cython.address(self.buffer))


@cython.cfunc
def export_of(source: Any) -> Export:
    export: Export = Export.__new__(Export)
    try:
        if type(source) is memoryview:
            # A copy, and not an export: before 3.13, collecting an exported memoryview can crash.
            export.source = memoryview(source)
            copy_buffer(export.source, cython.address(export.buffer))
        else:
            export.source = take_buffer(source, cython.address(export.buffer))
            export.is_exported = True
    except (ValueError, BufferError) as error:
        if isinstance(error, Error):
            raise
        raise ArgumentError(f"cannot use this {type(source).__name__}'s memory: {error}") from None
    return export


@cython.cfunc
def holds(buffer: cython.pointer[cython.Py_buffer], layout: Layout) -> cython.bint:
    """Whether the buffer's elements are the layout's numbers."""
    given: Bytes = buffer.format
    if given == cython.NULL:
        given = b"B"
    return is_format_of(layout, given, buffer.itemsize)


@cython.cfunc
@cython.inline
def is_listed(values: Any) -> cython.bint:
    return type(values) is list or type(values) is tuple


@cython.cfunc
def elements_in(
    values: Any,
    layout: Layout,
    buffer: cython.pointer[cython.Py_buffer],
    converts: cython.bint = True,
) -> Any:
    """Finds the bytes of a contiguous buffer of the layout's own numbers; or, if it `converts`, of
    a list, a tuple or a short array. They last as long as the result, which is None for any other
    values."""
    is_array: cython.bint = array_buffer(values, buffer)
    if is_array and converts and buffer.ndim and not holds(buffer, layout):
        if 0 < buffer.len <= SHORT_ARRAY * buffer.itemsize:
            values = (values if buffer.ndim == 1 else values.ravel()).tolist()
    if converts and is_listed(values):
        packed: bytes = layout.pack(values)
        buffer.buf, buffer.len, buffer.readonly = PyBytes_AS_STRING(packed), len(packed), True
        return packed
    if not is_array:
        if not PyObject_CheckBuffer(values):
            return None
        export = export_of(values)
        values, buffer[0] = export, export.buffer
        if not PyBuffer_IsContiguous(cython.address(export.buffer), b"C"):
            return None
    return values if buffer.ndim and holds(buffer, layout) else None


@cython.cfunc
def share_buffer(source: Any, layout: Layout, cls: Any, least_rank: cython.int) -> Share | None:
    """A share of a buffer's own memory, for a pointer class. None if it has too few dimensions, or
    is a NumPy number, which has a buffer but is meant as a value."""
    export = export_of(source)
    buffer: cython.pointer[cython.Py_buffer] = cython.address(export.buffer)
    if buffer.ndim < least_rank or (not buffer.ndim and buffer.readonly):
        return None
    may_hold_objects: cython.bint = (
        buffer.format != cython.NULL and strchr(buffer.format, ord("O")) != cython.NULL
    )
    if may_hold_objects or (layout.kind and not holds(buffer, layout)):
        check_elements(memoryview(source), layout, cls.__name__)
    if not PyBuffer_IsContiguous(buffer, b"A"):
        strides = memoryview(source).strides
        raise ArgumentError(f"{cls.__name__} needs contiguous memory, not strides {strides}")
    if cython.cmod(buffer.len, layout.size):
        raise ArgumentError(
            f"{buffer.len} bytes are not a whole number of {layout.size}-byte elements"
        )
    address: i64 = cython.cast(i64, buffer.buf) or id(export)  # an empty buffer may have none
    memory = new_memory(None, export)
    memory.is_borrowed = True
    share = new_share(CLOSABLE, memory, address, address + buffer.len)
    share.is_readonly = buffer.readonly
    return share


@cython.cfunc
def check_elements(view: Any, layout: Layout, name: Any) -> cython.void:
    # Between colons are the names of fields.
    if "O" in "".join(view.format.split(":")[::2]):
        raise ArgumentTypeError(f"a {name} cannot point to an array of Python objects")
    if layout.kind and not is_untyped(view):
        found = getattr(view.obj, "dtype", f"format {view.format!r}")
        raise MismatchError(f"{name} needs {layout.name} in native byte order, not {found}")


@cython.ccall
def is_untyped(view: Any) -> cython.bint:
    """Plain bytes, as from mmap or bytearray, and not an array whose dtype is bytes."""
    return view.format in ("B", "b") and not hasattr(view.obj, "dtype")
