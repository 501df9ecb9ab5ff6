"""`Layout`: what a pointer class's elements are, and the checked conversion of C's numbers."""

from __future__ import annotations

from operator import index
from struct import Struct, calcsize
from typing import Any

import cython

from tfptr.core.c_api import (
    HUGE,
    Bytes,
    Dynamic,
    PyBytes_AS_STRING,
    PyBytes_FromStringAndSize,
    i64,
    is_index,
    isinf,
    load_bits,
    memcpy,
    memset,
    nearest_i64,
    store_bits,
    strchr,
    strcmp,
    u64,
)
from tfptr.errors import ArgumentTypeError, RangeError
from tfptr.runtime import as_count, as_integer, is_integer

INFINITY = float("inf")

# The buffer protocol's codes, by NumPy's letter for their kind.
NUMBER_KINDS = {"i": [*"bhilqn"], "u": [*"BHILQNP"], "f": [*"efd"], "c": ["Zf", "Zd"], "b": ["?"]}
KIND_NAMES = {"i": "int", "u": "uint", "f": "float", "c": "complex"}

# C has no portable type for these, so `struct` converts them.
CODECS = {"e": Struct("=e"), "Zf": Struct("=ff"), "Zd": Struct("=dd")}


@cython.final
@cython.cclass
class Layout:
    """Elements of `size` bytes or, given a buffer's format code, numbers of that type."""

    size = cython.declare(i64, visibility="readonly")
    code = cython.declare(Dynamic, visibility="readonly")
    name = cython.declare(Dynamic, visibility="readonly")  # NumPy's name for the number type
    kind = cython.declare(cython.char, visibility="readonly")  # a key of NUMBER_KINDS, or 0
    format: bytes  # for the buffer protocol
    letters: bytes  # every format of one letter that can stand for these numbers
    codec: Any
    values: Any  # the range of an integer type
    least: i64
    most: i64

    allocates = cython.declare(cython.bint, visibility="public")  # `cls(n)` is n plain elements
    defaults = cython.declare(Dynamic, visibility="public")  # a new element, unless that is zeros
    encoding = cython.declare(Dynamic, visibility="public")  # of text, if the numbers can be text
    takes_characters = cython.declare(cython.bint, visibility="public")
    array_type = cython.declare(Dynamic, visibility="public")  # cffi's `T[]`; None for void
    pointer_type = cython.declare(Dynamic, visibility="public")  # and its `T *`
    classes = cython.declare(list[Any], visibility="public")  # pointers are read as the first
    destructor = cython.declare(Dynamic, visibility="public")  # of a class of handles
    # Of a struct, by field: (offset, Access), or the class's own accessor.
    setters = cython.declare(dict[Any, Any], visibility="public")
    dtype = cython.declare(Dynamic, visibility="public")  # unset until NumPy is needed

    def __init__(self, size: Any = 1, code: Any = None) -> None:
        self.code, self.format = code, (code or "B").encode()
        self.codec, self.letters = CODECS.get(code), b""
        self.size = size if code is None else self.codec.size if self.codec else calcsize(code)
        for kind, codes in NUMBER_KINDS.items():
            if code in codes:
                bits: Dynamic = 8 * self.size
                self.kind, self.allocates = ord(kind), True
                # Bytes are bytes, whatever their sign.
                self.letters = b"bBcs" if code in "bB" else "".join(codes).encode() * (kind != "c")
                self.name = "bool" if kind == "b" else f"{KIND_NAMES[kind]}{bits}"
                self.values = (
                    range(-(1 << bits - 1), 1 << bits - 1)
                    if kind == "i"
                    else range({"u": 1 << bits, "b": 2}.get(kind, 0))
                )
                self.least, self.most = (
                    nearest_i64(self.values.start),
                    nearest_i64(self.values.stop - 1),
                )

    @cython.ccall
    def pack(self, values: Any, zeros: i64 = 0) -> bytes:
        """The bytes of a list or tuple of numbers, and of some zeros after them."""
        size: i64 = self.size
        items: tuple[Any, ...] = tuple(values)  # a conversion could change a list
        if self.codec is not None:
            return b"".join([encode_number(self, value) for value in items + (0,) * zeros])
        data: bytes = PyBytes_FromStringAndSize(cython.NULL, (len(items) + zeros) * size)
        address: i64 = cython.cast(i64, PyBytes_AS_STRING(data))
        for value in items:
            store_bits(address, size, number_bits(self, value))
            address += size
        memset(cython.cast(Bytes, address), 0, zeros * size)
        return data

    def matches(self, buffer_format: Any, item_size: i64) -> cython.bint:
        """Whether a buffer's elements are of this type."""
        return is_format_of(self, buffer_format.encode(), item_size)


@cython.cfunc
@cython.exceptval(check=False)
def is_format_of(layout: Layout, given: Bytes, item_size: i64) -> cython.bint:
    while given[0] in b"@=<1":
        given += 1
    if item_size != layout.size or not given[0]:
        return False
    if given[1]:
        return not strcmp(given, PyBytes_AS_STRING(layout.format))
    return bool(strchr(PyBytes_AS_STRING(layout.letters), given[0]) != cython.NULL)


@cython.cfunc
@cython.inline
def read_number(layout: Layout, address: i64) -> Any:
    if layout.codec is not None:
        return decode_number(layout, address)
    bits: u64 = load_bits(address, layout.size)
    single: cython.float = 0
    real: cython.double = 0
    unused: cython.int = 64 - 8 * layout.size
    if layout.kind == ord("i"):
        return cython.cast(i64, bits << unused) >> unused
    if layout.kind == ord("u"):
        return bits
    if layout.kind == ord("b"):
        return bits != 0
    if layout.size == 4:
        memcpy(cython.address(single), cython.address(bits), 4)
        return single
    memcpy(cython.address(real), cython.address(bits), 8)
    return real


@cython.cfunc
def decode_number(layout: Layout, address: i64) -> Any:
    parts = layout.codec.unpack(PyBytes_FromStringAndSize(cython.cast(Bytes, address), layout.size))
    return complex(*parts) if layout.kind == ord("c") else parts[0]


@cython.cfunc
def encode_number(layout: Layout, value: Any) -> Any:
    parts = [value]
    if layout.kind == ord("c"):
        is_complex = isinstance(value, complex) or kind_of_value(value) == "c"
        parts = [value.real, value.imag] if is_complex else [value, 0]
    try:
        return layout.codec.pack(*[as_real_number(layout, part) for part in parts])
    except OverflowError:
        raise RangeError(f"{value} does not fit in {layout.name}") from None


@cython.cfunc
@cython.inline
@cython.exceptval(0x7FF7_7FF7_7FF7_7FF7, check=True)
def number_bits(layout: Layout, value: Any) -> u64:
    """For a layout with no codec. Floats round to its precision. No other value may change."""
    bits: u64 = 0
    if layout.kind != ord("f"):
        is_whole: cython.bint = type(value) is int or (layout.kind != ord("b") and is_index(value))
        whole: i64 = as_i64(value, "the value") if is_whole else HUGE
        if layout.least <= whole <= layout.most and -HUGE < whole < HUGE:
            return whole
        return as_whole_number(layout, value)
    real: cython.double = (
        cython.cast(cython.double, value) if type(value) is float else as_real_number(layout, value)
    )
    single: cython.float = cython.cast(cython.float, real)
    if layout.size == 8:
        memcpy(cython.address(bits), cython.address(real), 8)
    elif isinf(single) and not isinf(real):
        as_whole_number(layout, value)  # raises
    else:
        memcpy(cython.address(bits), cython.address(single), 4)
    return bits


@cython.cfunc
def kind_of_value(value: Any) -> Any:
    return getattr(getattr(value, "dtype", None), "kind", None)


@cython.cfunc
@cython.exceptval(0x7FF7_7FF7_7FF7_7FF7, check=True)
def as_whole_number(layout: Layout, value: Any) -> u64:
    number: Dynamic = None
    if layout.kind == ord("b") and kind_of_value(value) == "b" and value.shape == ():
        number = int(value)  # first, since NumPy 2.1 warns if its bool is tried as an index
    elif isinstance(value, bool) or is_integer(value):
        number = index(value)
    elif layout.takes_characters and isinstance(value, str) and len(value) == 1:
        number = ord(value)
    if number is None or number not in layout.values:
        raise misfit(layout, value)
    bits: u64 = number & 0xFFFF_FFFF_FFFF_FFFF
    return bits


@cython.cfunc
@cython.exceptval(-1, check=True)
def as_real_number(layout: Layout, value: Any) -> cython.double:
    if not isinstance(value, (int, float)):
        if (
            kind_of_value(value) not in (None, "b", "i", "u", "f")
            or getattr(value, "shape", ()) != ()
        ):
            raise misfit(layout, value)
    try:
        real: cython.double = value
    except (TypeError, OverflowError):
        raise misfit(layout, value) from None
    if isinf(real) and abs(value) < INFINITY:  # a wider float
        raise RangeError(f"{value} does not fit in {layout.name}")
    return real


@cython.cfunc
def misfit(layout: Layout, value: Any) -> Any:
    if is_integer(value) or (layout.kind == ord("f") and isinstance(value, float)):
        return RangeError(f"{value} does not fit in {layout.name}")
    return ArgumentTypeError(f"a {type(value).__name__} cannot be stored as {layout.name}")


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=True)
def as_i64(value: Any, what: Any) -> i64:
    """An integer argument. One that does not fit becomes the nearest that does, which is still too
    far for any bounds check."""
    return nearest_i64(value) if type(value) is int else nearest_i64(integer_in(value, what))


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def as_size(value: Any) -> i64:
    size: i64 = as_i64(value, "the size")
    return size if size >= 0 else as_count(value, "the size")  # which raises


@cython.cfunc
def integer_in(value: Any, what: Any) -> Any:
    try:
        return index(value) if is_index(value) else as_integer(value, what)
    except TypeError:
        return as_integer(value, what)  # raises the same, as an error of ours
