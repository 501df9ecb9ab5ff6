"""`Conversion`: how the values of one C type cross between Python and C."""

from __future__ import annotations

from os import PathLike, fsdecode
from typing import Any

import cython
from _cffi_backend import rawaddressof

from tfptr.core.access import NO_LINKS, view, write_from
from tfptr.core.adoption import borrowed_memory, c_address
from tfptr.core.allocation import allocate_elements
from tfptr.core.c_api import (
    FREE_THREADED,
    Borrowed,
    Dynamic,
    PyBytes_AS_STRING,
    PyObject_CheckBuffer,
    PyType_IsSubtype,
    PyUnicode_AsEncodedString,
    call_one,
    i64,
    nearest_i64,
    strnlen,
    u64,
)
from tfptr.core.callbacks import code_of
from tfptr.core.handle import empty_error
from tfptr.core.holders import CData
from tfptr.core.layout import Layout, number_bits, read_number
from tfptr.core.memory import Memory, new_memory
from tfptr.core.pointer import Pointer, from_buffer
from tfptr.core.share import FIXED, UNPINNED, Share, foreign_share, memory_in, new_share
from tfptr.core.state import (
    bounds_error,
    layout_of,
    memory_at_position,
    new_pointer,
    pointer_to,
    share_in,
)
from tfptr.core.user_data import is_token, user_object
from tfptr.core.views import share_buffer
from tfptr.errors import ArgumentError, ArgumentTypeError

address_of_record = cython.declare(Dynamic, rawaddressof)

# How a class of pointers suits a parameter.
AS_MEMORY = cython.declare(cython.int, 0)
AS_HANDLE = cython.declare(cython.int, 1)
AS_FUNCTION = cython.declare(cython.int, 2)
AS_RECEIVER = cython.declare(cython.int, 3)  # an empty handle, for `T **`
AS_POINTERS = cython.declare(cython.int, 4)  # where C may leave a pointer


class Verdict:
    MEMORY, HANDLE, FUNCTION = AS_MEMORY, AS_HANDLE, AS_FUNCTION
    RECEIVER, POINTERS = AS_RECEIVER, AS_POINTERS


@cython.cclass
class Conversion:
    """The usual cases. A subclass supplies the rest, and sets these fields once."""

    is_pointer = cython.declare(cython.bint, visibility="public")
    is_function = cython.declare(cython.bint, visibility="public")
    is_record = cython.declare(cython.bint, visibility="public")  # a struct or union, by value
    holds_pointers = cython.declare(cython.bint, visibility="public")  # it is a `T **`
    number = cython.declare(Layout, visibility="public")  # if cffi takes it as an int or a float
    takes_bytes = cython.declare(cython.bint, visibility="public")
    refuses_null = cython.declare(cython.bint, visibility="public")  # in a typed pointer
    items = cython.declare(Layout, visibility="public")  # the numbers that it points to
    encoding = cython.declare(bytes, visibility="public")  # if those are characters
    pointer_type = cython.declare(Dynamic, visibility="public")  # cffi's `T *`, for a value
    array_class = cython.declare(Dynamic, visibility="public")  # wraps a buffer for it
    least_size = cython.declare(i64, visibility="public")  # of the struct that it is or points to
    classes = cython.declare(list[Any], visibility="public")  # C's values are of the first
    verdicts: dict[Any, Any]  # by class
    first_class: Borrowed  # to be judged, which is nearly always the only one
    first_verdict: cython.int

    def __cinit__(self) -> None:
        self.verdicts = {}

    def _judge(self, cls: Any) -> Any:
        """A Verdict on a class of pointers. Raises if it is of the wrong type."""
        raise NotImplementedError

    def _to_pointer(self, value: Any) -> Any:
        raise NotImplementedError

    def _to_value(self, value: Any) -> Any:
        raise NotImplementedError

    def _function_at(self, address: Any) -> Any:
        raise NotImplementedError


@cython.cfunc
def bytes_for_c(conversion: Conversion, value: Any, size: cython.pointer[i64]) -> bytes | None:
    """Bytes as they are, or else a copy that C may write to: of a list's numbers, or of a text with
    its terminator. C may reach `size` bytes, and a list has a zero after those."""
    data: bytes
    if type(value) is bytes and conversion.takes_bytes:
        data = value
        size[0] = len(data) + 1  # with the terminator that all bytes have
        return data
    if conversion.items is not None and (type(value) is list or type(value) is tuple):
        data = conversion.items.pack(value, 1)
        size[0] = len(data) - conversion.items.size
        return data
    if conversion.encoding is None:
        return None
    if type(value) is str:
        return text_for_c(conversion, value, size)
    if isinstance(value, str) or (not PyObject_CheckBuffer(value) and isinstance(value, PathLike)):
        return text_for_c(conversion, str.__str__(fsdecode(value)), size)
    return None


@cython.cfunc
def text_for_c(conversion: Conversion, text: str, size: cython.pointer[i64]) -> bytes:
    data: bytes
    if conversion.items.size == 1 and len(text) > 1:  # Python shares shorter bytes
        try:
            data = text.encode()
            size[0] = len(data) + 1
            if strnlen(PyBytes_AS_STRING(data), size[0]) == len(data):
                return data
        except UnicodeError:  # it may be a file name that is not UTF-8
            pass
    if "\0" in text:
        raise ArgumentError("C would end this text at its null character; pass bytes to keep that")
    try:
        data = PyUnicode_AsEncodedString(text + "\0\0", conversion.encoding, b"surrogateescape")
    except UnicodeError as error:
        raise ArgumentError(str(error)) from None
    size[0] = len(data) - conversion.items.size
    return data


@cython.cfunc
def buffer_for_c(conversion: Conversion, value: Any) -> Share | None:
    cls = conversion.array_class
    if cls is None or type(value) is bytes or not PyObject_CheckBuffer(value):
        return None
    return share_buffer(value, layout_of(cls), cls, 1)


@cython.cfunc
def as_target(conversion: Conversion, value: Any) -> Pointer | None:
    """A pointer for any value that the type takes. It is in no scope, and is yet to be judged."""
    if value is None:
        return None
    if isinstance(value, Pointer):
        return value
    size: i64 = 0
    share: Share | None
    if (data := bytes_for_c(conversion, value, cython.address(size))) is not None:
        start: i64 = cython.cast(i64, PyBytes_AS_STRING(data))
        share = new_share(FIXED, new_memory(None, data), start, start + size)
        share.is_readonly = data is value
    else:
        share = buffer_for_c(conversion, value)
    if share is not None:
        return cython.cast(Pointer, pointer_to(conversion.array_class, share, share.start, 0))
    converted: Pointer = conversion._to_pointer(value)
    return converted


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def verdict_on(conversion: Conversion, pointer: Pointer) -> cython.int:
    cls = type(pointer)
    if conversion.first_class == cython.cast(Borrowed, cls):
        return conversion.first_verdict
    found = conversion.verdicts.get(cls)
    if found is None:
        found = conversion.verdicts.setdefault(cls, conversion._judge(cls))
        if not FREE_THREADED and conversion.first_class == cython.NULL:
            conversion.first_class, conversion.first_verdict = cython.cast(Borrowed, cls), found
    return cython.cast(cython.int, found)


@cython.cfunc
@cython.inline
def pin_for_c(
    conversion: Conversion,
    pointer: Pointer,
    share: Share,
    verdict: cython.int,
    address: cython.pointer[i64],
) -> Memory | None:
    """Finds the address to give to C, which is valid while the caller keeps the result."""
    address[0] = pointer._address
    if verdict == AS_RECEIVER:
        raise ArgumentTypeError(f"a {type(pointer).__name__} can be filled only by a call")
    if not address[0]:
        if verdict == AS_HANDLE or (conversion.refuses_null and pointer._layout.kind):
            raise empty_error(pointer)
        return None
    if not share.is_sized and not pointer._position and (memory := memory_in(share)) is not None:
        if verdict != AS_FUNCTION:
            return memory  # C's own value, which need not be an address
    memory = memory_at_position(pointer, share, address)
    if verdict == AS_FUNCTION:
        code_of(pointer)
    elif share.is_sized and 0 < share.end - address[0] < conversion.least_size:
        raise bounds_error(pointer, share, address[0], conversion.least_size)
    return memory


def checked_target(conversion: Conversion, value: Any) -> Any:
    """A pointer, or None, that may be stored as this type."""
    return target_to_store(conversion, value)


@cython.cfunc
def target_to_store(conversion: Conversion, value: Any) -> Pointer | None:
    address: i64 = 0
    target = as_target(conversion, value)
    if target is not None:
        pin_for_c(
            conversion,
            target,
            share_in(target),
            verdict_on(conversion, target),
            cython.address(address),
        )
    return target


@cython.cfunc
def is_c_value(value: Any) -> cython.bint:
    return value is None or isinstance(value, Pointer) or PyType_IsSubtype(type(value), CData)


@cython.cfunc
@cython.inline
def value_for_c(conversion: Conversion, value: Any) -> Any:
    """For a type that is not a pointer. A Struct is not copied, so the caller must have a pin."""
    is_exact: cython.bint = type(value) is int or type(value) is float
    if conversion.number is not None and (is_exact or not is_c_value(value)):
        bits: u64 = number_bits(conversion.number, value)
        address: i64 = cython.cast(i64, cython.address(bits))
        return value if is_exact else read_number(conversion.number, address)
    if isinstance(value, Pointer) and conversion.is_record:
        pointer: Pointer = value
        if pointer._layout.pointer_type is conversion.pointer_type:
            return from_buffer(conversion.pointer_type, view(pointer, 0, pointer._layout.size))[0]
    return conversion._to_value(value)


@cython.cfunc
def record_from_c(conversion: Conversion, value: Any) -> Any:
    """A copy of cffi's struct, as a Struct."""
    origin = call_one(c_address, address_of_record(conversion.pointer_type, value, 0))
    return record_at(conversion, nearest_i64(origin))


@cython.cfunc
def record_at(conversion: Conversion, origin: i64) -> Any:
    record = new_pointer(conversion.classes[0])
    allocate_elements(record, 1, False, None, False)
    write_from(record, 0, NO_LINKS, origin, record._layout.size)
    return record


@cython.cfunc
def pointer_from_c(conversion: Conversion, address: i64) -> Any:
    """C's word that something is a pointer to a struct vouches for one struct."""
    if not address:
        return None
    if conversion.is_function:
        return conversion._function_at(address)
    if is_token(address):
        return user_object(address)
    is_vouched: cython.bint = 1 << 16 <= address and not address >> 57  # or it is a mere marker
    memory: Memory = UNPINNED
    if FREE_THREADED or not is_vouched:
        memory = borrowed_memory(None)
        memory.is_vouched = is_vouched
    size: i64 = conversion.least_size if is_vouched else 0
    share = foreign_share(memory, address, size)
    return pointer_to(conversion.classes[0], share, address, size != 0)
