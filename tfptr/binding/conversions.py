"""What Python may give for each C type, beyond the usual cases that the core knows."""

from __future__ import annotations

from io import IOBase
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Literal

from _cffi_backend import new_array_type, new_pointer_type

from tfptr import core
from tfptr.binding.c_types import (
    CHARACTERS,
    VOID_POINTER,
    cast_keeping,
    element_of,
    is_opaque,
    is_record,
    number_layout_for,
    plain_number_layout,
    pointer_class_for,
    signatures_agree,
)
from tfptr.binding.classes import classes_for, shown_classes
from tfptr.binding.opaque import Opaque, UserData, unowned_object
from tfptr.core import Verdict, layout_of
from tfptr.errors import ArgumentError, ArgumentTypeError, RangeError
from tfptr.pointers import Pointer, PointerPointer, buffer_of, is_c_pointer, is_scalar, point_at
from tfptr.runtime import WORD_SIZE, as_integer, encode_text, ffi, is_integer

if TYPE_CHECKING:
    from collections.abc import Sequence

# A Library is as strict as C. A field also takes bytes for anything, and numbers of the other sign,
# as JavaCPP does. A FunctionPointer takes those, and an integer as an address.
Rules = Literal["library", "field", "function"]

PYTHON_FUNCTIONS = (FunctionType, MethodType)  # which cannot also be anything of C's


def new_cdata(ctype: Any, value: Any) -> Any:
    """`ffi.new`, with errors of ours."""
    try:
        return ffi.new(ctype, value)
    except OverflowError as error:
        raise RangeError(str(error)) from None
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise ArgumentTypeError(str(error)) from None


class ValueConversion(core.Conversion):
    """For numbers, characters and structs."""

    def __init__(self, ctype: Any) -> None:
        self.ctype, self.layout, self.is_record = ctype, number_layout_for(ctype), is_record(ctype)
        self.is_character = ctype.cname in CHARACTERS
        self.pointer_type = new_pointer_type(ctype)
        if (number := plain_number_layout(ctype)) is not None:
            self.number = number
        elif self.is_record and not is_opaque(ctype):
            self.least_size = ffi.sizeof(ctype)

    def _to_value(self, value: Any) -> Any:
        if value is None or isinstance(value, Pointer):
            raise ArgumentTypeError(f"expected {self.ctype.cname}, not {_name_of(value)}")
        if self.ctype.cname == "char" and isinstance(value, str):
            value = encode_text(value)
        elif self.layout and not isinstance(value, ffi.CData):
            if not (self.is_character and isinstance(value, (str, bytes))):
                return ffi.from_buffer(self.pointer_type, self.layout.pack([value]))[0]
        return new_cdata(self.pointer_type, value)[0]


class PointerConversion(core.Conversion):
    """For pointers to data. With `takes_objects`, any other object goes as user data."""

    def __init__(self, ctype: Any, rules: Rules, takes_objects: bool = False) -> None:
        self.ctype, self.rules, self.takes_objects = ctype, rules, takes_objects
        item = self.item = element_of(ctype.item)
        layout = self.layout = number_layout_for(item)
        self.refuses_null = rules == "library"
        self.is_pointer, self.holds_pointers = True, item.kind in ("pointer", "function")
        self.takes_text = layout is not None and layout.name in ("int8", "uint8")
        self.takes_bytes = self.takes_text or item.kind == "void"
        if layout is not None:
            self.items = layout
            if self.takes_text or item.cname in CHARACTERS:
                self.encoding = {1: b"utf-8", 2: b"utf-16-le", 4: b"utf-32-le"}[layout.size]
        if layout is not None or item.kind == "void":
            self.array_class = pointer_class_for(item)
        elif is_record(item) and not is_opaque(item):
            self.least_size = ffi.sizeof(item)

    def _judge(self, cls: Any) -> int:
        given = layout_of(cls).pointer_type or VOID_POINTER
        if issubclass(cls, core.Handle):
            if self.holds_pointers and given is not self.ctype:
                if given is self.item or VOID_POINTER in (given, self.item):
                    return Verdict.RECEIVER
            if self._fits(given, number_layout_for(given.item)):
                return Verdict.HANDLE
        elif issubclass(cls, (core.FunctionPointer, UserData)):
            if self.item.kind == "void":
                return Verdict.MEMORY if issubclass(cls, UserData) else Verdict.FUNCTION
        elif issubclass(cls, PointerPointer):
            if self.holds_pointers:
                return Verdict.POINTERS
            if self._fits(given, None):
                return Verdict.MEMORY
        elif self._fits(given, layout_of(cls) if layout_of(cls).kind else None):
            return Verdict.MEMORY
        raise ArgumentTypeError(f"expected {self.ctype.cname}, not {cls.__name__}")

    def _fits(self, given: Any, numbers: core.Layout | None) -> bool:
        if given.item is self.item or VOID_POINTER in (given, self.ctype):
            return True
        is_bytes = numbers is not None and numbers.name in ("int8", "uint8")
        if is_bytes or self.takes_text:
            return (is_bytes and self.takes_text) or self.rules != "library"
        if numbers is None or self.layout is None:
            return False
        if self.rules == "library" and self.item.kind != "enum":
            return bool(numbers.name == self.layout.name)
        return bool(numbers.name.removeprefix("u") == self.layout.name.removeprefix("u"))

    def _to_pointer(self, value: Any) -> Any:
        if self.rules == "function" and is_integer(value):
            return address_as_pointer(value)
        if isinstance(value, ffi.CData):
            new_cdata(new_pointer_type(self.ctype), value)  # checks its type
            return Pointer(value)
        if is_c_pointer(value):
            return Pointer(value)
        if self.item.cname == "FILE" and isinstance(value, IOBase):
            return Pointer(cast_keeping(self.ctype, value, value))
        if isinstance(value, (list, tuple)) and self.item.kind != "void":
            return self._copy_of(value)
        return self._wrap(value)

    def _wrap(self, value: Any) -> Any:
        view = None if isinstance(value, bytes) and not self.takes_bytes else buffer_of(value)
        if view is not None and not is_scalar(view):
            if self.least_size:
                return classes_for(self.item)[0](value)
            if self.array_class and point_at(pointer := core.blank(self.array_class), value):
                return pointer
        elif self.takes_objects:
            return UserData(value)
        hint = "; wrap user data in tfptr.UserData" if self.item.kind == "void" else ""
        is_number = isinstance(value, (int, float, complex)) if view is None else is_scalar(view)
        if self.layout is not None and is_number:
            hint = f"; pass [{value}] for a pointer to that number"
        elif is_integer(value):
            hint = "; pass Pointer.adopt(address) for an address"
        raise ArgumentTypeError(f"expected {self.ctype.cname}, not {_name_of(value)}{hint}")

    def _copy_of(self, values: Sequence[Any]) -> Any:
        if self.layout is not None:  # for a subclass of list or tuple
            return core.checked_target(self, list(values))
        if self.holds_pointers:
            element = conversion_for(self.item, self.rules)
            array = core.scratch(PointerPointer, len(values) + 1)  # many functions want a null last
            for index, value in enumerate(values):
                core.store(array, index * WORD_SIZE, core.checked_target(element, value), Pointer)
            return array
        if self.least_size and all(isinstance(each, Pointer) for each in values):
            structs: Any = core.scratch(classes_for(self.item)[0], len(values))
            structs[:] = values
            return structs
        return Pointer(new_cdata(new_array_type(self.ctype, None), list(values)))


class FunctionConversion(core.Conversion):
    """For pointers to functions. `cls` is the class that wraps a plain callable."""

    def __init__(self, ctype: Any, rules: Rules, cls: type[Pointer] | None = None) -> None:
        self.ctype, self.rules, self.cls = ctype, rules, cls
        self.is_pointer = self.is_function = True

    def _judge(self, cls: Any) -> int:
        if cls is _Marker:
            return Verdict.MEMORY
        signature = getattr(cls, "_signature", None)
        if cls is Pointer or issubclass(cls, core.FunctionPointer):
            if signature is None or signatures_agree(signature, self.ctype):
                return Verdict.FUNCTION
        found = signature.cname if signature else cls.__name__
        hint = "; to keep a function, make it a FunctionPointer" if cls is UserData else ""
        raise ArgumentTypeError(f"expected {self.ctype.cname}, not {found}{hint}")

    def _to_pointer(self, value: Any) -> Any:
        if (
            not isinstance(value, PYTHON_FUNCTIONS)
            and (plain := self._as_address(value)) is not None
        ):
            return plain
        if self.cls is None and self.classes is None:
            self.classes = classes_for(self.ctype)
        cls = self.cls or self.classes[0]
        if core.PointerScope.getInnerScope() is None:  # `unscoped` looks through the whole stack
            return cls(value)
        with core.unscoped():
            return cls(value)

    def _as_address(self, value: Any) -> Any:
        """None for a callable."""
        if is_integer(value) and -1 <= value <= 1:  # as SQLITE_TRANSIENT and SIG_IGN are
            return core.foreign_pointer(_Marker, value) or Pointer()
        if self.rules == "function" and is_integer(value):
            return _Marker(address_as_pointer(value))
        if is_c_pointer(value) and not (
            isinstance(value, ffi.CData) and ffi.typeof(value).kind == "function"
        ):
            return Pointer(value)
        if not callable(value):
            raise ArgumentTypeError(f"expected {self.ctype.cname}, not {_name_of(value)}")
        return None

    def _function_at(self, address: Any) -> Any:
        return unowned_object(self.classes[0], core.Code(), address)


class _Marker(Opaque):
    """A number that stands in the place of a function."""

    __slots__ = ()


def _name_of(value: object) -> str:
    return "None" if value is None else type(value).__name__


def address_as_pointer(value: Any) -> Any:
    if not 0 <= (address := as_integer(value, "the address")) < 1 << 64:
        raise ArgumentError(f"{address} is not an address")
    return core.foreign_pointer(Pointer, address - (address >> 63 << 64)) or Pointer()


def conversion_for(ctype: Any, rules: Rules, takes_objects: bool = False) -> core.Conversion:
    if ctype.kind == "function":
        return FunctionConversion(ctype, rules)
    if ctype.kind == "pointer":
        return PointerConversion(ctype, rules, takes_objects)
    return ValueConversion(ctype)


def conversion_from_c(ctype: Any, cls: type[Pointer] | None = None) -> core.Conversion:
    """For a result, or a callback's argument. `cls` takes the place of the declared class."""
    conversion = conversion_for(ctype, "function")
    if conversion.is_pointer or conversion.is_record:
        conversion.classes = shown_classes(ctype) if cls is None else [cls]
    if cls is not None:
        conversion.least_size = layout_of(cls).size if getattr(cls, "_ctype", None) else 0
    return conversion


def is_user_data(types: Sequence[Any], index: int) -> bool:
    """By C's custom, a `void *` beside a function pointer is what that function will be given."""
    beside = types[max(0, index - 1) : index + 2]
    return types[index] is VOID_POINTER and any(each.kind == "function" for each in beside)
