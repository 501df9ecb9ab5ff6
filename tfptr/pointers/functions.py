"""`FunctionPointer`: C functions called from Python, and Python functions called from C."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar
from weakref import ref

from tfptr.errors import ArgumentError, ArgumentTypeError, NullPointerError, RangeError
from tfptr.pointers.arguments import as_integer, is_integer, wrong_type
from tfptr.pointers.c_types import as_ctype, pointer_class_for, scalar_for
from tfptr.pointers.core import PointerCore
from tfptr.pointers.foreign import c_function, keep_library, needs_gil
from tfptr.pointers.lease import FOREIGN
from tfptr.pointers.links import foreign_lease
from tfptr.pointers.memory import Memory
from tfptr.pointers.opaque import Opaque
from tfptr.pointers.runtime import address_of, ffi

if TYPE_CHECKING:
    from collections.abc import Callable


class Code:
    """What a FunctionPointer that tfptr made points to."""

    def __init__(self, python: Callable[..., Any] | None, native: object = None) -> None:
        self.python = python
        self.native = native  # keeps the machine code alive


class FunctionPointer(Opaque):
    """A pointer to a function. Declare a signature by subclassing:

        class Compare(FunctionPointer, ctype="int (*)(const void *, const void *)"): ...

    Compare(function)    a Python callable, or a C function from cffi or ctypes
    Compare()            the subclass's own `call` method, if it has one; else null
    Compare(p)           a cast

    Python code is given pointer arguments as Pointers of unknown size, or None. What it raises
    under a C caller goes to `sys.unraisablehook`, and C gets zero.
    """

    __slots__ = ()

    _signature: ClassVar[Any] = None

    def __init_subclass__(cls, ctype: object = None, ffi: Any = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if ctype is not None:
            cls._signature = as_ctype(ctype, ffi, ("function",))

    def __init__(self, function: object = None, /) -> None:
        own_call = type(self).call is not FunctionPointer.call
        if isinstance(function, PointerCore) or (function is None and not own_call):
            self._cast(function)
        elif (native := c_function(function)) is not None:
            self._wrap_c(function, *native)
        elif function is None:
            self._wrap_python(self._own_method())
        elif callable(function):
            self._wrap_python(function)
        else:
            raise wrong_type("the function", "a callable, a C function or a Pointer", function)

    @classmethod
    def _declared(cls) -> Any:
        if cls._signature is None:
            raise ArgumentTypeError(
                f"{cls.__name__} has no signature; declare one as in "
                'class Compare(FunctionPointer, ctype="int (*)(void *, void *)")'
            )
        return cls._signature

    @classmethod
    def _compatible(cls, value: object) -> object:
        """What a field of this type may hold for `value`: a real function of its signature."""
        if not isinstance(value, FunctionPointer):
            return cls(value) if callable(value) else value
        if value._signature not in (None, cls._signature):
            raise ArgumentTypeError(
                f"expected {cls._declared().cname}, not {value._signature.cname}"
            )
        if value:
            value._code()
        return cls._over(value._share(), value._address)

    def _wrap_c(self, function: object, address: int, parameters: int | None) -> None:
        if not address:
            raise NullPointerError("the C function is a null pointer")
        expected = self._signature
        if parameters and expected is not None and parameters > len(expected.args):
            raise ArgumentTypeError(f"expected {expected.cname}, not {parameters} parameters")
        if needs_gil(function):
            raise ArgumentTypeError("this C function needs the GIL; wrap it in a Python function")
        keep_library(address)
        self._create(Code(None, function), address)

    def _own_method(self) -> Callable[..., Any]:
        """`self.call`, without a cycle. A field may hold the function longer than anyone holds
        this object, so a null twin that shares its attributes then stands in."""
        original = ref(self)
        twin = object.__new__(type(self))
        twin._cast(None)
        if hasattr(self, "__dict__"):
            twin.__dict__ = self.__dict__  # type: ignore[misc]

        def call(*arguments: Any) -> Any:
            target = original()
            return (twin if target is None else target).call(*arguments)

        return call

    def _wrap_python(self, function: Callable[..., Any]) -> None:
        signature = self._declared()
        code = Code(function, ffi.callback(signature, _called_from_c(signature, function)))
        self._create(code, *self._entry_point(code))

    def _entry_point(self, code: Code) -> tuple[int, Callable[[], object] | None]:
        """The address that C calls, and what to do when it is no longer needed."""
        return int(ffi.cast("uintptr_t", code.native)), None

    def _code(self) -> tuple[Code | None, Memory]:
        """None stands for a function whose address C code gave us."""
        lease, memory = self._held()
        if self._address == lease.start and not self._position:
            if isinstance(memory.payload, Code):
                return memory.payload, memory
            if lease.kind is FOREIGN and keep_library(self._address):
                return None, memory
        raise ArgumentTypeError(f"this {type(self).__name__} is only a cast of other bytes")

    def call(self, *arguments: Any) -> Any:
        """Calls the function. A C function runs without the GIL."""
        return self._invoke(*arguments)

    def _invoke(self, *arguments: Any) -> Any:
        code, _held = self._code()
        if code is not None and code.python is not None:
            return code.python(*arguments)
        signature = self._declared()
        if len(arguments) != len(signature.args):
            raise ArgumentTypeError(f"{signature.cname} cannot take {len(arguments)} arguments")
        pins: list[object] = []
        values = [_to_c(*pair, pins) for pair in zip(signature.args, arguments, strict=True)]
        try:
            result = ffi.cast(signature, self._address)(*values)
        except OverflowError as error:
            raise RangeError(str(error)) from None
        except TypeError as error:
            raise ArgumentTypeError(str(error)) from None
        return _from_c(signature.result)(result)

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)

    @property
    def cdata(self) -> Any:
        """The function as a cffi function pointer, which keeps it alive."""
        address, link = self._stored()
        if link is None:
            return ffi.NULL
        self._code()
        return ffi.gc(ffi.cast(self._signature or "void *", address), link.count)


def _to_c(ctype: Any, value: Any, pins: list[object]) -> Any:
    if ctype.kind not in ("pointer", "function"):
        scalar = scalar_for(ctype)
        if scalar is not None and ctype.cname != "char":
            scalar.pack(value)  # cffi would truncate some NumPy floats without a word
        return value
    if isinstance(value, PointerCore):
        address, link = value._stored()
        pins.append(link)
        return ffi.cast(ctype, address)
    if is_integer(value):
        if not 0 <= (address := as_integer(value, "the address")) < 1 << 64:
            raise ArgumentError(f"{address} is not an address")
        return ffi.cast(ctype, address)
    return ffi.NULL if value is None else value


def _from_c(ctype: Any) -> Callable[[Any], Any]:
    """How a C value of this type is shown to Python."""
    if ctype.kind != "pointer":
        return lambda value: value
    over = pointer_class_for(ctype.item)._over

    def as_pointer(value: Any) -> Any:
        address = address_of(value)
        return over(foreign_lease(Memory(), address), address) if address else None

    return as_pointer


def _called_from_c(signature: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    converters, result = [_from_c(each) for each in signature.args], signature.result
    scalar, is_void = scalar_for(result), result.kind == "void"
    takes_int = scalar is not None and scalar.kind in "iu" and result.cname != "char"

    def call(*arguments: Any) -> Any:
        value = function(
            *[convert(each) for convert, each in zip(converters, arguments, strict=True)]
        )
        if takes_int and type(value) is int:
            return value  # cffi checks its range
        return None if is_void else _to_c(result, value, [])

    return call
