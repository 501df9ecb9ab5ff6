"""Views of a pointer's memory for other libraries. Each pins the memory for as long as it lives."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from tfptr.errors import ArgumentError
from tfptr.pointers.core import PointerCore
from tfptr.pointers.lease import Lease, pinned_buffer, pinned_pointer
from tfptr.pointers.runtime import ffi

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from tfptr.pointers.scalars import Scalar

_VOID_POINTER = ffi.typeof("void *")


# By class, NumPy's frombuffer and the dtype: NumPy is imported only when a view is wanted.
_array_makers: dict[type, tuple[Callable[..., NDArray[Any]], Any]] = {}


@cache
def _ctypes_pointer(names: tuple[str, ...]) -> Any:
    """A ctypes pointer type that passes for a pointer to any of these."""
    bases = tuple(ctypes.POINTER(getattr(ctypes, name)) for name in names)
    return type(bases[0].__name__, bases, {"_type_": getattr(ctypes, names[0])})


class PointerViews(PointerCore):
    __slots__ = ()

    _scalar: ClassVar[Scalar | None] = None

    @classmethod
    def _dtype(cls) -> Any:
        return cls._scalar.code if cls._scalar else "B"

    @classmethod
    def _c_types(cls) -> tuple[Any, Any]:
        """The cffi types of a pointer to the elements and, unless they are void, of an array."""
        if cls._scalar is None:
            return _VOID_POINTER, None
        return cls._scalar.c_types

    @classmethod
    def _array_maker(cls) -> tuple[Callable[..., NDArray[Any]], Any]:
        import numpy

        maker = _array_makers[cls] = numpy.frombuffer, numpy.dtype(cls._dtype())
        return maker

    def _view_bytes(self) -> int:
        if self._limit:
            return self._range_bytes()
        # As in JavaCPP, a pointer with no stated size stands for the one element that it is at.
        has_one = not self._share().sized or self._room() >= self._size
        return self._size if has_one and not self._capacity else 0

    def _window(self) -> tuple[Any, int, int]:
        """A pinning buffer, and the offset and size of position..limit in it."""
        size = self._view_bytes()
        address, memory = self._shared_access(0, size)
        lease = self._share()
        return lease.buffer(memory), address - lease.start, size

    def _byte_view(self) -> memoryview:
        buffer, offset, size = self._window()
        return memoryview(buffer)[offset : offset + size]

    def asByteBuffer(self) -> memoryview:
        """A memoryview of the bytes of position..limit."""
        return self._byte_view()

    def asBuffer(self) -> memoryview:
        """A memoryview of position..limit, with the pointer's element type."""
        view = self._byte_view()
        if self._scalar is None:
            return view
        typed: memoryview = view.cast(self._scalar.code)
        return typed

    def numpy(self, shape: int | Sequence[int] | None = None) -> NDArray[Any]:
        """A NumPy array over position..limit, with no copy. `shape` may hold one -1."""
        lease, position, size = self._lease, self._position, self._size
        if type(lease) is not Lease:
            lease = self._share()
        buffer, count = lease._buffer, self._limit - position
        if buffer is None and (memory := lease.memory) is not None:
            buffer = lease.buffer(memory)
        if (  # the usual case needs no more than its bounds checked
            count > 0
            and buffer is not None
            and (offset := self._address - lease.start + position * size) >= 0
            and offset + count * size <= len(buffer)
            and (maker := _array_makers.get(type(self))) is not None
        ):
            array = maker[0](buffer, maker[1], count, offset)
        else:
            buffer, offset, length = self._window()
            frombuffer, dtype = _array_makers.get(type(self)) or self._array_maker()
            array = frombuffer(buffer, dtype, length // size, offset)
        if shape is None:
            return array
        try:
            return array.reshape(shape)
        except (ValueError, TypeError) as error:
            raise ArgumentError(
                f"cannot view {array.size} elements as {shape!r}: {error}"
            ) from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        import numpy

        return numpy.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU

    def __buffer__(self, flags: int, /) -> memoryview:
        return self.asBuffer()

    def __bytes__(self) -> bytes:
        return self._byte_view().tobytes()

    @property
    def cdata(self) -> Any:
        """A cffi object at the position, to pass to C. It is an array that ends at the limit where
        the size is known; a `void *` for read-only memory and for a PointerPointer, which so fits
        any `T **`; `ffi.NULL` for a null pointer."""
        lease, (pointer_type, array_type) = self._share(), self._c_types()
        if (  # the usual case, the whole allocation, reuses the lease's buffer
            (memory := lease.memory) is not None
            and self._address == lease.start
            and 0 < self._limit * self._size == lease.end - lease.start
            and not (self._position or lease.readonly or array_type is None)
        ):
            return ffi.from_buffer(array_type, lease.buffer(memory))
        address, link = self._stored()
        if link is None:
            return ffi.NULL
        lease, memory = self._held()
        if lease.readonly or array_type is None:
            return pinned_pointer(_VOID_POINTER, memory, address)
        size = lease.end - address
        if self._limit > self._position:
            size = min(size, (self._limit - self._position) * self._size)
        if not size and not lease.sized:
            return pinned_pointer(pointer_type, memory, address)
        return ffi.from_buffer(array_type, pinned_buffer(memory, address, size))

    @property
    def _as_parameter_(self) -> Any:
        """What ctypes passes for this pointer. It pins the memory during the call."""
        address, link = self._stored()
        if self._scalar is None or link is None:
            parameter: Any = ctypes.c_void_p(address) if link else None
        else:
            parameter = ctypes.cast(address, _ctypes_pointer(self._scalar.ctypes_names))
        if link:
            parameter.tfptr_link = link
        return parameter
