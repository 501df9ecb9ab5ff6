"""`FunctionPointer`: C functions called from Python, and Python functions called from C."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import ref

from _cffi_backend import new_function_type, new_pointer_type

from tfptr import core
from tfptr.binding import classes
from tfptr.binding.c_types import as_ctype, cast_keeping, signatures_agree
from tfptr.binding.conversions import PYTHON_FUNCTIONS, conversion_for, conversion_from_c
from tfptr.binding.opaque import Opaque
from tfptr.binding.signatures import call_signature
from tfptr.core import Code, code_of
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, NullPointerError
from tfptr.pointers import Pointer, c_function, cffi_function, ctypes_types, needs_gil
from tfptr.runtime import MISSING, ffi, is_integer, wrong_type

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

_ADDRESS = ffi.typeof("intptr_t")
_MAX_FUNCTIONS = 1024


class FunctionPointer(core.FunctionPointer, Opaque):
    """A pointer to a function. Declare a signature by subclassing:

        class Compare(FunctionPointer, ctype="int (*)(const void *, const void *)"): ...

    Compare(function)    a Python callable, or a C function from cffi or ctypes
    Compare()            the subclass's own `call` method, if it has one; else null
    Compare(p)           a cast

    Python code is given each pointer as an object of its declared class, or None;
    `arguments={0: IntPointer}` in the class statement chooses another. If it raises, C gets the
    value of `error=`, zero by default, from this call and from those that follow. The exception is
    raised by the Library call that C was serving, or else at the end of a `with callback:` block;
    with neither, it goes to `sys.unraisablehook`.
    """

    __slots__ = ()

    _signature: ClassVar[Any] = None
    _error: ClassVar[Any] = MISSING
    _arguments: ClassVar[Mapping[int, type[Pointer]]] = {}
    _stops: ClassVar[bool] = True  # whether calls are refused after a failure
    _callback: ClassVar[tuple[Any, ...] | None] = None  # each class's own, made on first use
    _functions: ClassVar[dict[int, Any]] = {}  # likewise, by address: the C functions it has called

    def __init_subclass__(
        cls,
        ctype: object = None,
        ffi: Any = None,
        error: Any = MISSING,
        arguments: Mapping[int, type[Pointer]] | None = None,
        **options: Any,
    ) -> None:
        super().__init_subclass__(**options)
        cls._callback, cls._functions = None, {}
        if ctype is not None:
            cls._signature, cls._error, cls._arguments = (
                as_ctype(ctype, ffi, ("function",)),
                MISSING,
                {},
            )
        if arguments is not None:
            pointers = [i for i, each in enumerate(cls._declared().args) if each.kind == "pointer"]
            if wrong := [index for index in arguments if index not in pointers]:
                raise ArgumentError(f"{cls._signature.cname} has no pointer at index {wrong[0]!r}")
            cls._arguments = {index: core.concrete_class(each) for index, each in arguments.items()}
        if error is not MISSING:
            cls._error = _error_value(cls._declared().result, error)
        if (
            ctype is not None
            and cls.call is FunctionPointer.call
            and cls.__init__ is FunctionPointer.__init__
        ):
            classes.declare(cls._signature, cls)

    def __init__(self, function: object = None, /, *, error: Any = MISSING) -> None:
        if isinstance(function, PYTHON_FUNCTIONS):
            self._wrap_python(function, error)
        elif isinstance(function, Pointer) or (
            function is None and type(self).call is FunctionPointer.call
        ):
            core.cast_from(self, function)
        elif (native := c_function(function)) is not None:
            self._wrap_c(function, *native)
        elif address := core.capsule_address(function):
            self._wrap_c(function, address, None)
        elif function is None:
            self._wrap_python(self._own_method(), error)
        elif callable(function):
            self._wrap_python(function, error)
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

    def _wrap_c(self, function: object, address: int, parameters: int | None) -> None:
        if not address:
            raise NullPointerError("the C function is a null pointer")
        expected, native = self._signature, cffi_function(function)
        if expected is not None and native is not None:
            if not signatures_agree(ffi.typeof(native), expected):
                raise ArgumentTypeError(
                    f"expected {expected.cname}, not {ffi.typeof(native).cname}"
                )
        elif parameters and expected is not None and parameters > len(expected.args):
            raise ArgumentTypeError(f"expected {expected.cname}, not {parameters} parameters")
        if needs_gil(function):
            raise ArgumentTypeError("this C function needs the GIL; wrap it in a Python function")
        core.keep_library(address)
        core.own_object(self, Code(function), address)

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

    def _wrap_python(self, function: Callable[..., Any], error: Any) -> None:
        cls = type(self)
        if cls._callback is None:
            cls._callback = _callback_signature(cls._declared(), cls._arguments)
        native_type, parameters, result, zero = cls._callback
        value = cls._error if error is MISSING else _error_value(cls._signature.result, error)
        code, callback = Code(), core.Callback(function, parameters, result, cls._stops)
        on_error = zero if value is MISSING else value
        self._publish(code, code.enter(callback, native_type, on_error, cls.__name__))

    def _publish(self, code: Code, callback: int) -> None:
        """Makes this the owner of the code, at the address that C is to call."""
        core.own_object(self, code, callback)

    def _invoke(self, *arguments: Any) -> Any:
        """For `call`, when the function is not among `_functions`."""
        code = code_of(self)
        if code is not None and code.python is not None:
            return code.python(*arguments)
        signature, address = self._declared(), core.position_address(self)
        native, name = ffi.cast(signature, address), type(self).__name__
        function = core.Function(native, address, name, _call_signature(signature), None)
        if len(self._functions) >= _MAX_FUNCTIONS:
            self._functions.clear()
        self._functions[address] = function
        return function(*arguments)

    @property
    def cdata(self) -> Any:
        """The function as a cffi function pointer, which keeps it alive."""
        view = core.view_at_position(self)
        if view is None:
            return ffi.NULL
        code_of(self)
        return cast_keeping(self._signature or "void *", view.address, view)

    def _ctypes_type(self) -> Any:
        code_of(self)
        return ctypes_types.for_functions(self._signature and len(self._signature.args))


classes.bases["FunctionPointer"] = FunctionPointer


@cache
def _call_signature(signature: Any) -> tuple[Any, ...]:
    return call_signature(signature, "function")


def _callback_signature(signature: Any, chosen: Mapping[int, type[Pointer]]) -> tuple[Any, ...]:
    """To cffi the pointer parameters are integers, which C passes in the same way. That saves
    making a cdata for each."""
    parameters = tuple(
        conversion_from_c(each, chosen.get(i)) for i, each in enumerate(signature.args)
    )
    types = tuple(
        _ADDRESS if conversion.is_pointer else each
        for conversion, each in zip(parameters, signature.args, strict=True)
    )
    result = signature.result
    native_type = new_function_type(types, result, signature.ellipsis, signature.abi)
    if result.kind == "void":
        return native_type, parameters, None, None
    zero = ffi.new(new_pointer_type(result))[0]
    return native_type, parameters, conversion_for(result, "function"), zero


def _error_value(result: Any, error: Any) -> Any:
    """`error=`, as cffi takes it."""
    try:
        if result.kind == "void":
            if error is not None:
                raise ArgumentTypeError("the function returns nothing")
            return None
        if getattr(error, "_ctype", MISSING) is result:
            return ffi.new(new_pointer_type(result), error.cdata[0])[0]
        if result.kind not in ("pointer", "function"):
            return conversion_for(result, "function")._to_value(error)
        if error is not None and not is_integer(error):
            raise wrong_type("a pointer", "None or a number here", error)
        return ffi.cast(result, 0 if error is None else int(error))
    except Error as failure:
        raise type(failure)(f"error={error!r} does not suit {result.cname}: {failure}") from None
