"""`Handle`: a C library's object, typed and owned."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, overload

from _cffi_backend import new_pointer_type

from tfptr import core
from tfptr.binding import classes
from tfptr.binding.c_types import as_ctype, is_opaque, is_record
from tfptr.binding.conversions import PointerConversion
from tfptr.binding.library import checked_function
from tfptr.binding.opaque import Opaque, UserData
from tfptr.binding.structs import Struct
from tfptr.core import BASE_LAYOUT, Layout, layout_of
from tfptr.errors import ArgumentError, ArgumentTypeError, NullPointerError
from tfptr.pointers import (
    ArrayPointer,
    Pointer,
    buffer_of,
    c_extent,
    c_function,
    cffi_function,
    is_c_pointer,
    is_scalar,
    signature_of,
    takes_reference,
)
from tfptr.runtime import MISSING, address_of, wrong_type

if TYPE_CHECKING:
    from numpy.typing import NDArray

Memory = TypeVar("Memory", bound="Pointer | bytes | bytearray | memoryview | NDArray[Any]")

_CTYPES_POINTERS = (ctypes._Pointer, ctypes.c_void_p, ctypes.c_char_p)


class Handle(core.Handle, Opaque, layout=BASE_LAYOUT):
    """An object of a C library. Declare a class with its C type, and the function that frees one:

        class Database(tfptr.Handle, ctype=ffi.typeof("sqlite3 *"), free=lib.sqlite3_close): ...

    Database()                 empty; a Library function that takes `sqlite3 **` fills it
    Database(pointer)          takes over what a function returned
    Database(..., parent=p)    keeps `p` alive, and is freed before it

    `free` is a C function that takes `T *` or `T **`, or a Python callable, which is given the cffi
    pointer. It runs once: at `close()`, when the last reference goes, or at exit. If the type is a
    struct with fields, the handle has a Struct's accessors for them.
    """

    __slots__ = ()

    _conversion: ClassVar[PointerConversion]

    def __init_subclass__(
        cls, ctype: object = None, free: Any = MISSING, ffi: Any = None, **options: Any
    ) -> None:
        super().__init_subclass__(**options)
        if issubclass(cls, ArrayPointer):
            raise ArgumentTypeError("a Handle cannot also be a Struct; it has its type's fields")
        if ctype is None and free is MISSING:
            return
        layout = Layout()
        if ctype is not None:
            given = as_ctype(ctype, ffi, ("pointer", "struct", "union"))
            layout.pointer_type = new_pointer_type(given) if is_record(given) else given
        elif (inherited := layout_of(cls).pointer_type) is not None:
            layout.pointer_type = inherited
        else:
            raise ArgumentTypeError(f"{cls.__name__} needs a ctype= beside its free=")
        if free is not None and free is not MISSING:
            layout.destructor = _destructor(free, layout.pointer_type)
        cls._conversion = PointerConversion(layout.pointer_type, "field")
        core.declare_class(cls, layout)
        if ctype is not None and is_record(record := layout.pointer_type.item):
            for name, _ in () if is_opaque(record) else record.fields:
                if name not in vars(cls):
                    accessor = (
                        f"{name}_" if hasattr(Handle, name) or hasattr(Struct, name) else name
                    )
                    setattr(cls, accessor, _field(classes.classes_for(record)[0], name))
            classes.declare(layout.pointer_type, cls)

    def _as_pointer(self, source: Any) -> Pointer:
        if source is not None and not is_c_pointer(source):
            raise wrong_type(f"{type(self).__name__}'s argument", "a pointer from C", source)
        if source is None or not (address := c_extent(source)[0]):
            raise NullPointerError(f"cannot make a {type(self).__name__} from a null pointer")
        if isinstance(source, _CTYPES_POINTERS):
            return core.foreign_pointer(Pointer, address)  # type: ignore[no-any-return]
        return self._conversion._to_pointer(source)  # type: ignore[no-any-return]

    def _address_in(self, source: Any, size: int) -> int:
        if isinstance(source, Pointer):
            core.view(source, 0, size)
            return core.position_address(source)
        address, known_size = c_extent(source)
        if known_size is not None and size > known_size:
            raise ArgumentError(f"cannot borrow {size} bytes of an object that has {known_size}")
        return address

    @overload
    def keep(self, value: Memory, /) -> Memory: ...  # type: ignore[overload-overlap]
    @overload
    def keep(self, value: object, /) -> UserData: ...
    def keep(self, value: Any, /) -> Any:
        """Keeps a callback, a buffer or user data valid until this handle has been freed, for a
        library that remembers it. Returns what to pass to C."""
        if isinstance(value, Pointer):
            self._keep(value, None)
        elif is_c_pointer(value) or (
            (view := buffer_of(value)) is not None and not is_scalar(view)
        ):
            memory = Pointer(value)
            self._keep(memory, (memory.address(), memory.capacity()))
        else:
            link = self._keep(UserData(value), id(value))
            return core.pointer_to(UserData, link, link.start)
        return value

    @property
    def _as_parameter_(self) -> Any:
        if not core.raw_address(self):
            raise core.empty_error(self)
        return super()._as_parameter_

    def __repr__(self) -> str:
        state = (
            f"at {self.address():#x}" if self else "closed" if core.raw_address(self) else "empty"
        )
        return f"<{type(self).__qualname__} {state}>"


classes.bases["Handle"] = Handle


def _field(struct: Any, name: str) -> property:
    """The accessor of the struct that the handle lends. A plain number needs no loan."""
    accessor = f"{name}_" if hasattr(Struct, name) else name
    method, (offset, how) = getattr(struct, accessor), struct._accesses[name]
    is_overridden = layout_of(struct).setters.get(name) != (offset, how)
    if not is_overridden and (direct := how.handle_accessor(offset)) is not None:
        return property(direct.__get__, direct, doc=method.__doc__)

    def get(handle: Handle) -> Any:
        return getattr(handle.borrow(struct, handle, writable=True), accessor)

    def write(handle: Handle, value: Any) -> None:
        setattr(handle.borrow(struct, handle, writable=True), name, value)

    return property(get, write, doc=method.__doc__)


def _destructor(free: Any, ctype: Any) -> core.Destructor:
    if not callable(free):
        raise wrong_type("free", "a C function or a callable", free)
    by_reference, native = takes_reference(free, [ctype]), c_function(free)
    if native is not None and not native[0]:
        raise NullPointerError("free is a null function pointer")
    function = free
    if cffi_function(free) is None and native is not None:
        kind = (free.argtypes or [ctypes.c_void_p])[0]
        item = getattr(kind, "_type_", None)
        by_reference = isinstance(item, type) and issubclass(item, _CTYPES_POINTERS)

        def function(pointer: Any) -> Any:
            return free(ctypes.cast(address_of(pointer), kind))

    elif native is not None and not isinstance(free, core.Function):
        function = checked_function(free, getattr(free, "__name__", "free"))
    reference = new_pointer_type(ctype) if by_reference else None
    if by_reference and (signature := signature_of(free)) is not None:
        reference = signature.args[0]
    return core.Destructor(function, ctype, reference, native[0] if native else 0)
