"""Tensors paired with the graph inputs that they stand for."""

from __future__ import annotations

from tfptr.pointers.fields import Field
from tfptr.pointers.opaque import Opaque
from tfptr.pointers.structs import Pair, Struct
from tfptr.pointers.vectors import PairVector


class TensorHandle(Opaque):
    """An eager tensor."""

    __slots__ = ()


class TF_Operation(Opaque):
    """An operation in a graph."""

    __slots__ = ()


class TF_Output(Struct, ctype="tfp_output", fields={"oper": TF_Operation}):
    """One output of an operation: `oper()` and `index()`."""

    __slots__ = ()

    oper: Field[TF_Operation | None, TF_Output]
    index: Field[int, TF_Output]


class _Feed(Pair, ctype="tfp_feed", fields={"first": TensorHandle, "second": TF_Output}):
    __slots__ = ()


class TensorHandleTF_OutputPairVector(PairVector["TensorHandle | None", TF_Output], element=_Feed):
    """`std::vector<std::pair<TensorHandle *, TF_Output>>`: a list of feeds.

    Its constructors take nothing, a size, a list of handles and a list of outputs, or a pointer to
    cast. `second(i)` is a reference, which raises once the vector has moved or shrunk.
    """

    __slots__ = ()
