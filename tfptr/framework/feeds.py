"""Tensors, paired with the graph inputs that they stand for. `tfptr.tf` makes the real ones."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfptr.binding import Field, Opaque, Pair, PairVector, Struct, payload_of
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, NullPointerError
from tfptr.runtime import as_flag, as_integer

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import SupportsIndex

    from numpy.typing import NDArray
    from typing_extensions import Self

    from tfptr.pointers import Pointer


class EagerTensor:
    """The base of what `tfptr.tf` puts behind a real TensorHandle."""


class GraphNode:
    """The base of what `tfptr.tf` puts behind a real TF_Operation."""


@cache  # on Python 3.10 every import takes a lock, whose release can lose an interrupt
def _tensorflow() -> Any:
    """The module that makes real tensors. It builds on this one, and loads only on need."""
    return import_module("tfptr.tf.handles")


class TensorHandle(Opaque):
    """An eager tensor, from `from_array`, `from_pointer` or `tfptr.tf.execute`. Any feed takes one.

    Its address is TensorFlow's `TFE_TensorHandle *`. It closes as any pointer does, and the
    constructor makes a null one or a cast.
    """

    __slots__ = ()

    @classmethod
    def from_array(
        cls, array: Any, dtype: Any = None, *, copy: bool = True, allocator: object = None
    ) -> Self:
        """A tensor with a copy of an array, number, string or list.

        With `copy=False` TensorFlow uses the array's own memory, and sees later writes to it for as
        long as it keeps the tensor. That needs a writable, C-contiguous array of numbers that is
        aligned to 64 bytes, as `FloatPointer(n).numpy()` is; any other raises.
        """
        handle: Self = _tensorflow().from_array(cls, array, dtype, copy, allocator)
        return handle

    @classmethod
    def from_pointer(
        cls,
        pointer: Pointer,
        shape: int | Sequence[int] | None = None,
        dtype: Any = None,
        *,
        copy: bool = True,
        allocator: object = None,
    ) -> Self:
        """As `from_array`, for a pointer's position..limit. A dtype says how to read its bytes."""
        handle: Self = _tensorflow().from_pointer(cls, pointer, shape, dtype, copy, allocator)
        return handle

    def _tensor(self) -> Any:
        return payload_of(self, EagerTensor)

    @property
    def dtype(self) -> Any:
        """NumPy's dtype, which is `object` for strings; or "resource" or "variant"."""
        return self._tensor().dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._tensor().shape  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        """The name of the device that holds the tensor."""
        return self._tensor().device  # type: ignore[no-any-return]

    def numpy(  # type: ignore[override]
        self, shape: SupportsIndex | Sequence[SupportsIndex] | None = None, *, copy: bool = True
    ) -> NDArray[Any]:
        """A copy of the values or, with `copy=False`, a read-only view that outlives the handle."""
        array: NDArray[Any] = self._tensor().array(as_flag(copy, "copy"))
        try:
            return array if shape is None else array.reshape(shape)
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"cannot give this tensor the shape {shape!r}: {error}") from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        import numpy

        array = self.numpy(copy=copy is not False)
        return numpy.asarray(array, dtype, copy=False if copy is False else None)

    def _exporter(self) -> Any:
        raise ArgumentTypeError("a TensorHandle is not a buffer; use numpy()")

    def to_pointer(self, *, allocator: object = None) -> Pointer:
        """A copy of the values in a FloatPointer, IntPointer and so on; in a BytePointer, if the
        dtype has no class of its own."""
        return self._tensor().pointer(allocator)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        try:
            return f"<{type(self).__name__} {self._tensor()}>"
        except Error:
            return super().__repr__()


class TF_Operation(Opaque):
    """An operation of a `tfptr.tf.Graph`, which it keeps alive. The constructor makes a null one or
    a cast."""

    __slots__ = ()

    def _node(self) -> Any:
        return payload_of(self, GraphNode)

    @property
    def name(self) -> str:
        """Its name in the graph."""
        return self._node().name  # type: ignore[no-any-return]

    @property
    def type(self) -> str:
        """The op that it runs, such as "MatMul"."""
        return self._node().type  # type: ignore[no-any-return]

    @property
    def outputs(self) -> list[TF_Output]:
        """All of its outputs."""
        return [self.output(index) for index in range(self._node().output_count)]

    def output(self, index: int = 0) -> TF_Output:
        """One of its outputs."""
        return self._node().endpoint(as_integer(index, "the index")).output()  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        try:
            return f"<TF_Operation {self.name!r}: {self.type}>"
        except Error:
            return super().__repr__()


class TF_Output(Struct, ctype="tfp_output", fields={"oper": TF_Operation}):
    """One output of an operation: `oper()` and `index()`."""

    __slots__ = ()

    oper: Field[TF_Operation | None, TF_Output]
    index: Field[int, TF_Output]

    def _endpoint(self) -> Any:
        operation = self.oper()
        if operation is None:
            raise NullPointerError("this TF_Output has no operation")
        return operation._node().endpoint(self.index())

    @property
    def name(self) -> str:
        """Its name in the graph, such as "x:0"."""
        return self._endpoint().name  # type: ignore[no-any-return]

    def tensor_dtype(self) -> Any:
        """The dtype of the tensor, as `TensorHandle.dtype` gives one."""
        return self._endpoint().dtype

    def tensor_shape(self) -> tuple[int | None, ...] | None:
        """What is known of the tensor's shape: None for an unknown dimension, or unknown rank."""
        return self._endpoint().shape  # type: ignore[no-any-return]


TF_Output.oper.__doc__ = "Gets or sets the operation that has this output, which may be None."
TF_Output.index.__doc__ = "Gets or sets which of the operation's outputs this is, counting from 0."


class _Feed(Pair, ctype="tfp_feed", fields={"first": TensorHandle, "second": TF_Output}):
    __slots__ = ()


class TensorHandleTF_OutputPairVector(PairVector["TensorHandle | None", TF_Output], element=_Feed):
    """`std::vector<std::pair<TensorHandle *, TF_Output>>`: a list of feeds.

    Its constructors take nothing, a size, a list of handles and a list of outputs, or a pointer to
    cast. `second(i)` is a reference, which raises once the vector has moved or shrunk.
    """

    __slots__ = ()
