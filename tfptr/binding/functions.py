"""`FunctionPointer`: C functions called from Python, and Python functions called from C."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import ref

from _cffi_backend import new_function_type, new_pointer_type

from tfptr import core
from tfptr.binding.c_types import as_ctype, number_layout_for, pointer_class_for
from tfptr.binding.opaque import Opaque
from tfptr.errors import ArgumentError, ArgumentTypeError, NullPointerError, RangeError
from tfptr.pointers import Pointer, c_function, needs_gil
from tfptr.runtime import address_of, as_integer, ffi, is_integer, wrong_type

if TYPE_CHECKING:
    from collections.abc import Callable

_ADDRESS = ffi.typeof("uintptr_t")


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
        if isinstance(function, Pointer) or (function is None and not own_call):
            core.cast_from(self, function)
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

    def _parameter_count(self) -> int:
        return len(self._declared().args)

    def _wrap_c(self, function: object, address: int, parameters: int | None) -> None:
        if not address:
            raise NullPointerError("the C function is a null pointer")
        expected = self._signature
        if parameters and expected is not None and parameters > len(expected.args):
            raise ArgumentTypeError(f"expected {expected.cname}, not {parameters} parameters")
        if needs_gil(function):
            raise ArgumentTypeError("this C function needs the GIL; wrap it in a Python function")
        core.keep_library(address)
        core.own_object(self, Code(None, function), address)

    def _own_method(self) -> Callable[..., Any]:
        """`self.call`, without a cycle. A field may hold the function longer than anyone holds
        this object, so a null twin that shares its attributes then stands in."""
        original = ref(self)
        twin = core.blank(type(self))
        if hasattr(self, "__dict__"):
            twin.__dict__ = self.__dict__

        def call(*arguments: Any) -> Any:
            target = original()
            return (twin if target is None else target).call(*arguments)

        return call

    def _wrap_python(self, function: Callable[..., Any]) -> None:
        code = Code(function, _callback(self._declared(), function))
        self._publish(code, int(ffi.cast(_ADDRESS, code.native)))

    def _publish(self, code: Code, callback: int) -> None:
        """Makes this the owner of the code, at the address that C is to call."""
        core.own_object(self, code, callback)

    def call(self, *arguments: Any) -> Any:
        """Calls the function. A C function runs without the GIL."""
        return self._invoke(*arguments)

    def _invoke(self, *arguments: Any) -> Any:
        pinned = self.cdata  # also keeps the code alive during the call
        code = code_of(self)
        if code is not None and code.python is not None:
            return code.python(*arguments)
        signature = self._declared()
        if len(arguments) != len(signature.args):
            raise ArgumentTypeError(f"{signature.cname} cannot take {len(arguments)} arguments")
        values = list(map(_to_c, signature.args, arguments))
        try:
            result = pinned(*values)
        except OverflowError as error:
            raise RangeError(str(error)) from None
        except TypeError as error:
            raise ArgumentTypeError(str(error)) from None
        if signature.result.kind != "pointer":
            return result
        return core.foreign_pointer(pointer_class_for(signature.result.item), address_of(result))

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)

    @property
    def cdata(self) -> Any:
        """The function as a cffi function pointer, which keeps it alive."""
        view = core.view_at_position(self)
        if view is None:
            return ffi.NULL
        code_of(self)
        return _pinning(self._signature or "void *", view)


def code_of(function: Pointer) -> Code | None:
    """None stands for a function whose address C code gave us. Raises if it is no function."""
    payload, share = core.pin_of(function).payload, core.share_of(function)
    if core.position_address(function) == share.start:
        if isinstance(payload, Code):
            return payload
        if not share.is_sized and core.is_unclaimed(share) and core.keep_library(share.start):
            return None
    raise ArgumentTypeError(f"this {type(function).__name__} is only a cast of other bytes")


def fit_for_field(cls: type[FunctionPointer], value: object) -> object:
    """What a field of this type may hold for `value`: a real function of its signature."""
    if not isinstance(value, FunctionPointer):
        return cls(value) if callable(value) else value
    if value._signature not in (None, cls._signature):
        raise ArgumentTypeError(f"expected {cls._declared().cname}, not {value._signature.cname}")
    if value:
        code_of(value)
    return core.pointer_to(cls, core.share_of(value), core.raw_address(value))


def _pinning(ctype: Any, view: core.View) -> Any:
    """A cffi pointer of any type that keeps the view. Only `ffi.gc` can do that for a function: it
    holds its destructor, and this one is a harmless method of an object that holds the view."""
    return ffi.gc(ffi.cast(ctype, view.address), [view].count)


def _to_c(ctype: Any, value: Any) -> Any:
    if ctype.kind not in ("pointer", "function"):
        layout = number_layout_for(ctype)
        if layout is not None and ctype.cname != "char":
            layout.pack([value])  # cffi would truncate some NumPy floats without a word
        return value
    if isinstance(value, Pointer):
        view = core.view_at_position(value)
        return ffi.NULL if view is None else _pinning(ctype, view)
    if is_integer(value):
        if not 0 <= (address := as_integer(value, "the address")) < 1 << 64:
            raise ArgumentError(f"{address} is not an address")
        return ffi.cast(ctype, address)
    return ffi.NULL if value is None else value


def _callback(signature: Any, function: Callable[..., Any]) -> Any:
    """To cffi its pointer parameters are integers, which C passes in the same way. That saves
    making a cdata for each."""
    classes = tuple(
        pointer_class_for(each.item) if each.kind == "pointer" else None for each in signature.args
    )
    parameters = tuple(
        _ADDRESS if cls else each for cls, each in zip(classes, signature.args, strict=True)
    )
    result, layout = signature.result, number_layout_for(signature.result)
    is_void = result.kind == "void"
    callback = core.Callback(
        function,
        classes,
        None if is_void else partial(_to_c, result),
        layout is not None and "int" in layout.name and result.cname != "char",
        None if is_void else ffi.new(new_pointer_type(result))[0],
    )
    return ffi.callback(
        new_function_type(parameters, result, signature.ellipsis, signature.abi), callback
    )
