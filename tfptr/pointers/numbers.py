"""`NumberPointer`: JavaCPP's `get` and `put` overloads, for every number type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from tfptr import core
from tfptr.core import Layout, layout_of
from tfptr.errors import ArgumentError, ArgumentTypeError, MismatchError, RangeError, ReadOnlyError
from tfptr.pointers.arrays import ArrayPointer, check_assignment, reduce_by_value
from tfptr.pointers.arrow import arrow_array
from tfptr.pointers.foreign import buffer_of
from tfptr.pointers.pointer import Pointer, point_at
from tfptr.runtime import (
    MISSING,
    as_integer,
    as_slice,
    as_span,
    ffi,
    is_integer,
    is_iterable,
    wrong_type,
)

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import SupportsIndex

    import numpy as np
    from numpy.typing import DTypeLike, NDArray
    from typing_extensions import Buffer, Self

    Array = list[Any] | Buffer | NDArray[Any]
    Values = Iterable[Any] | Buffer
    Sizes = SupportsIndex | Sequence[SupportsIndex] | None

T = TypeVar("T")
Scalar = TypeVar("Scalar", bound="np.generic")
Other = TypeVar("Other", bound="np.generic")

_CONSTRUCTORS = """

    {name}(n)          n zeroed elements, 64-byte aligned; `allocator=` supplies them
    {name}(list)       a copy; so is {name}(a, b, c)
    {name}(buffer)     the memory of an array, mmap, bytearray or DLPack tensor, with no copy
    {name}(p)          a cast of another pointer
    {name}()           null

    `p[i]`, slices, `len` and iteration cover position..limit.
    """


def number_layout(code: str, c_name: str, encoding: str | None = None) -> Layout:
    layout = Layout(code=code)
    layout.pointer_type, layout.array_type = ffi.typeof(f"{c_name} *"), ffi.typeof(f"{c_name}[]")
    layout.encoding, layout.takes_characters = encoding, encoding == "utf-16-le"
    return layout


class NumberPointer(core.Numbers, ArrayPointer, Generic[T, Scalar]):
    """The overloads that `core.Numbers` leaves to it: those for many elements at once."""

    __slots__ = ()

    def __init_subclass__(cls, layout: Layout | None = None, **options: Any) -> None:
        super().__init_subclass__(layout=layout, **options)
        if layout is not None:
            cls.__doc__ = f"{cls.__doc__}{_CONSTRUCTORS.format(name=cls.__name__)}"

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl, override]
        def get(self, index: SupportsIndex = 0, /) -> T: ...  # type: ignore[overload-overlap]
        @overload
        def get(self, array: Array, /) -> Self: ...
        @overload
        def get(self, array: Array, offset: SupportsIndex, length: SupportsIndex, /) -> Self: ...

        @overload  # type: ignore[no-overload-impl, override]
        def put(self, value: T | Values | Pointer, /) -> Self: ...
        @overload
        def put(self, index: SupportsIndex, value: T, /) -> Self: ...
        @overload
        def put(self, array: Values, offset: SupportsIndex, length: SupportsIndex, /) -> Self: ...
        @overload
        def put(self, first: T, second: T, /, *more: T) -> Self: ...

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: SupportsIndex, /) -> T: ...
        @overload
        def __getitem__(self, key: slice, /) -> Self: ...

        @overload  # type: ignore[no-overload-impl]
        def numpy(
            self,
            shape: Sizes = None,
            dtype: None = None,
            *,
            order: str = "C",
            strides: Sizes = None,
        ) -> NDArray[Scalar]: ...
        @overload
        def numpy(
            self,
            shape: Sizes = None,
            dtype: type[Other] | np.dtype[Other] = ...,
            *,
            order: str = "C",
            strides: Sizes = None,
        ) -> NDArray[Other]: ...
        @overload
        def numpy(
            self,
            shape: Sizes = None,
            dtype: DTypeLike = ...,
            *,
            order: str = "C",
            strides: Sizes = None,
        ) -> NDArray[Any]: ...

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: Any) -> None:
        if isinstance(source, str):
            core.allocate_text(self, self._encode_text(source, *more), allocator)
        elif more or isinstance(source, (list, tuple, bytes)):
            core.allocate_copy(self, self._encode((source, *more) if more else source), allocator)
        elif is_integer(source):
            core.allocate(self, source, allocator)
        elif point_at(self, source):
            if allocator is not None:
                raise ArgumentError("allocator= is for new memory, but this pointer shares memory")
        else:
            core.allocate_copy(
                self, self._encode(source if is_iterable(source) else [source]), allocator
            )

    def _encode_text(self, text: Any, *options: Any) -> bytes:
        if layout_of(self).encoding is None:
            raise ArgumentTypeError(f"a {type(self).__name__} cannot hold text")
        if options:
            raise ArgumentTypeError(f"a {type(self).__name__} takes no charset")
        return core.encode_units(self, text)

    def __iter__(self) -> Iterator[T]:
        if layout_of(self).code in ("e", "Zf", "Zd"):  # a memoryview cannot read these
            return map(self.get, range(core.length_of(self)))
        return iter(self.asBuffer() if core.length_of(self) else ())  # type: ignore[arg-type]

    def tolist(self) -> list[T]:
        """The elements of position..limit."""
        return core.get_numbers(self, core.length_of(self))

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[Any, Any]:
        """Position..limit as an Arrow array. Only bools are copied, since Arrow packs them."""
        return arrow_array(self)

    def _get(self, array: Any, offset: Any, length: Any) -> Any:
        if is_integer(array) and offset is None and length is None:
            return core.Numbers.get(self, as_integer(array, "the index"))
        if isinstance(array, list):
            start, count = as_span(len(array), offset, length)
            array[start : start + count] = core.get_numbers(self, count)
            return self
        layout, view = layout_of(self), buffer_of(array)
        if view is None or not view.ndim:
            raise wrong_type("get()'s argument", "an index, a list or a writable buffer", array)
        if view.readonly:
            raise ReadOnlyError(f"get() cannot fill a read-only {type(array).__name__}")
        if not layout.matches(view.format, view.itemsize):
            raise MismatchError(f"get() needs a buffer of {layout.name}, not {view.format!r}")
        start, count = as_span(view.nbytes // layout.size, offset, length)
        import numpy

        strided = numpy.asarray(view)
        elements = core.read(self, 0, count * layout.size)
        strided.flat[start : start + count] = numpy.frombuffer(elements, strided.dtype)
        return self

    def _put(self, first: Any, value: Any, more: tuple[Any, ...]) -> None:
        if value is MISSING and (first is None or isinstance(first, Pointer)):
            Pointer.put(self, first)
        elif value is not MISSING and not more and is_integer(first):
            core.Numbers.put(self, as_integer(first, "the index"), value)
        elif not _is_array(first):
            core.write(
                self, 0, self._encode((first,) if value is MISSING else (first, value, *more))
            )
        elif value is MISSING or len(more) == 1:
            core.write(self, 0, self._encode(first, *(more and (value, *more))))
        else:
            raise ArgumentTypeError("put() takes an array alone, or with an offset and a length")

    def _set_slice(self, key: Any, values: Any) -> None:
        indices, size = as_slice(key, core.length_of(self)), layout_of(self).size
        check_assignment(self, indices)  # before a value is repeated that often
        if isinstance(values, NumberPointer):
            values = values.numpy() if len(values) else []
        data = self._encode(values) if _is_array(values) else self._encode([values]) * len(indices)
        if len(data) != len(indices) * size:
            raise ArgumentError(
                f"cannot assign {len(data) // size} values to {len(indices)} elements"
            )
        if indices.step == 1:
            core.write(self, indices.start * size, data)
        else:
            core.scatter(self, indices, Pointer(bytes(data)))

    def _encode(self, values: Any, offset: object = None, length: object = None) -> Any:
        """Some of `values` as the bytes of this pointer's elements, with no copy if they are."""
        layout = layout_of(self)
        view = None if isinstance(values, (list, tuple)) else buffer_of(values)
        if view is None:
            sequence = values if isinstance(values, (list, tuple)) else list(values)
            start, count = as_span(len(sequence), offset, length)
            return layout.pack(
                sequence if count == len(sequence) else sequence[start : start + count]
            )
        if layout.size > 1 and core.is_untyped(view):
            raise MismatchError(
                f"plain bytes could be {layout.name} values or their encoding; "
                "pass a list, or a BytePointer to copy the bytes"
            )
        start, count = as_span(view.nbytes // view.itemsize, offset, length)
        matches = layout.matches(view.format, view.itemsize)
        if matches and view.c_contiguous:
            return (
                view.cast("B")[start * layout.size : (start + count) * layout.size]
                if count
                else b""
            )
        import numpy

        array = numpy.asarray(view).reshape(-1)[start : start + count]
        return array.tobytes() if matches else _cast_array(array, layout).view("B").data

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return reduce_by_value(self, protocol)


def _is_array(value: Any) -> bool:
    if type(value) in (int, float) or isinstance(value, str) or getattr(value, "ndim", 1) == 0:
        return False
    return is_iterable(value) or buffer_of(value) is not None


def _cast_array(array: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """A contiguous array of the layout's type. Floats may round; no other value may change."""
    import numpy

    kind = chr(layout.kind)
    if array.dtype.kind not in {"f": "biuf", "c": "biufc"}.get(kind, "biu"):
        raise ArgumentTypeError(f"an array of {array.dtype} cannot be stored as {layout.name}")
    if kind not in "fc" and array.size and not numpy.can_cast(array.dtype, layout.name):
        layout.pack([int(array.min()), int(array.max())])
    try:
        with numpy.errstate(over="raise"):
            return numpy.ascontiguousarray(array, layout.name)
    except FloatingPointError:
        raise RangeError(f"the array holds a value too large for {layout.name}") from None
