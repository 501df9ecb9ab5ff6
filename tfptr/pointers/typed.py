"""JavaCPP's typed pointers, apart from `BytePointer`."""

from __future__ import annotations

from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from tfptr.errors import ArgumentTypeError, BoundsError
from tfptr.pointers import scalars
from tfptr.pointers.arguments import MISSING, wrong_type
from tfptr.pointers.numbers import NumberPointer, sized_constructor
from tfptr.pointers.runtime import lib, read_bytes

if TYPE_CHECKING:
    from collections.abc import Callable

    from typing_extensions import Self

C = TypeVar("C", bound="type[NumberPointer[Any]]")

_CONSTRUCTORS = """

    {name}(n)          n zeroed elements, 64-byte aligned; `allocator=` supplies them
    {name}(list)       a copy; so is {name}(a, b, c)
    {name}(buffer)     the memory of an array, mmap, bytearray or DLPack tensor, with no copy
    {name}(p)          a cast of another pointer
    {name}()           null

    `p[i]`, slices, `len` and iteration cover position..limit.
    """


def elements(scalar: scalars.Scalar) -> Callable[[C], C]:
    """Declares a pointer class's element type."""

    def declare(cls: C) -> C:
        cls._scalar, cls._size = scalar, scalar.size
        cls.__doc__ = f"{cls.__doc__}{_CONSTRUCTORS.format(name=cls.__name__)}"
        cls.__init__ = sized_constructor(scalar.size)  # type: ignore[method-assign]
        # CPython tunes each code object to the one class that it last saw, so each gets its own.
        for name in ("__init__", "__del__", "get", "put", "__getitem__", "__setitem__"):
            shared = getattr(cls, name)
            code = shared.__code__.replace()
            own = FunctionType(code, shared.__globals__, name, closure=shared.__closure__)
            own.__qualname__ = f"{cls.__name__}.{name}"
            for attribute in ("__defaults__", "__kwdefaults__", "__annotations__"):
                setattr(own, attribute, getattr(shared, attribute))
            own.__doc__ = shared.__doc__ or getattr(NumberPointer, name).__doc__
            setattr(cls, name, own)
        return cls

    return declare


class TextPointer(NumberPointer[int]):
    """Integers that can also be the code units of zero-terminated text."""

    __slots__ = ()

    _encoding: ClassVar[str]

    def _encode_text(self, text: object, *options: Any) -> bytes:
        if options:
            raise ArgumentTypeError(f"a {type(self).__name__} takes no charset")
        if not isinstance(text, str):
            raise wrong_type("the text", "a str", text)
        return text.encode(self._encoding, "surrogatepass")

    def _construct_text(self, text: str, more: tuple[Any, ...], allocator: object) -> None:
        self._construct_units(self._encode_text(text, *more) + bytes(self._size), allocator)
        self._limit -= 1

    def _put_text(self, units: bytes) -> Self:
        self._write(units + bytes(self._size))
        return self.limit(self._position + len(units) // self._size)

    def _terminated_length(self, most: int | None = None) -> int:
        """The elements before the terminator, which must come within the extent or `most`."""
        room = self._room() // self._size
        count = room if most is None else min(room, most)
        address, _held = self._access(0, count * self._size)
        length: int = lib.tfp_py_terminator(address, self._size, count)
        if length == room and length != most:
            lease = self._share()
            if not lease.sized and not room:
                raise self._bounds_error(lease, address, self._size)
            raise BoundsError(
                f"this {type(self).__name__} has no terminator in its {room} elements"
            )
        return length

    def _text_length(self) -> int:
        length = self._limit - self._position
        if length > 0:
            return length
        return self._terminated_length() if self._room() or not self._share().sized else 0

    def _read_bytes(self, count: int) -> bytes:
        address, _held = self._access(0, count * self._size)
        return read_bytes(address, count * self._size)

    def getString(self) -> str:
        """The text of position..limit or, if that is empty, up to the terminator."""
        return self._read_bytes(self._text_length()).decode(self._encoding, "replace")

    def putString(self, text: str, /) -> Self:
        """Writes the text and a terminator at the position, and sets the limit to its end."""
        return self._put_text(self._encode_text(text))


@elements(scalars.INT16)
class ShortPointer(NumberPointer[int]):
    """A pointer to 16-bit signed integers."""

    __slots__ = ()


@elements(scalars.INT32)
class IntPointer(TextPointer):
    """A pointer to 32-bit signed integers. `IntPointer("text")` holds its code points."""

    __slots__ = ()
    _encoding = "utf-32-le"

    def getStringCodePoints(self) -> list[int]:
        """The elements of position..limit or, if that is empty, up to the terminator."""
        return self._read_list(self._text_length())


@elements(scalars.INT64)
class LongPointer(NumberPointer[int]):
    """A pointer to 64-bit signed integers."""

    __slots__ = ()


@elements(scalars.C_LONG)
class CLongPointer(NumberPointer[int]):
    """A pointer to C's `long`."""

    __slots__ = ()


@elements(scalars.UINT64)
class SizeTPointer(NumberPointer[int]):
    """A pointer to C's `size_t`."""

    __slots__ = ()


@elements(scalars.UINT16)
class CharPointer(TextPointer):
    """A pointer to UTF-16 code units, read as integers. `CharPointer("text")` holds a text."""

    __slots__ = ()
    _encoding = "utf-16-le"

    def _pack(self, value: object) -> bytes:
        return self._scalar.pack(
            ord(value) if isinstance(value, str) and len(value) == 1 else value
        )

    def _pack_all(self, values: Any) -> bytes:
        return b"".join(map(self._pack, values))

    def getStringChars(self) -> list[int]:
        """The elements of position..limit or, if that is empty, up to the terminator."""
        return self._read_list(self._text_length())


@elements(scalars.BOOL)
class BoolPointer(NumberPointer[bool]):
    """A pointer to C's `bool`."""

    __slots__ = ()

    if not TYPE_CHECKING:  # as inherited, but a memoryview would take any object for its truth

        def put(self, first, value=MISSING, /, *more):
            if (
                type(value) is bool
                and type(first) is int
                and 0 <= first < self._length
                and not more
            ):
                self[first] = value
                return self
            return self._put(first, value, more)

        def __setitem__(self, key, value, /):
            if type(value) is bool:
                NumberPointer.__setitem__(self, key, value)
            else:
                self._set_item(key, value)


@elements(scalars.FLOAT32)
class FloatPointer(NumberPointer[float]):
    """A pointer to 32-bit floats."""

    __slots__ = ()

    if not TYPE_CHECKING:  # as inherited, but a memoryview would turn 1e39 into infinity

        def put(self, first, value=MISSING, /, *more):
            if type(first) is int and first >= 0 and self._length >= 0 and not more:
                try:
                    if value < 3.4e38 and value > -3.4e38:
                        self._items[first] = value
                        return self
                except (IndexError, ValueError, TypeError):
                    pass
            return self._put(first, value, more)

        def __setitem__(self, key, value, /):
            if type(key) is int and key >= 0 and key < self._length:
                try:
                    if value < 3.4e38 and value > -3.4e38:
                        self._items[key] = value
                        return
                except (IndexError, ValueError, TypeError):
                    pass
            self._set_item(key, value)


@elements(scalars.FLOAT64)
class DoublePointer(NumberPointer[float]):
    """A pointer to 64-bit floats."""

    __slots__ = ()
