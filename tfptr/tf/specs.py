"""What a SavedModel's file says that its signatures take and give."""

from __future__ import annotations

from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tfptr.tf import protos
from tfptr.tf.composites import OTHER, RAGGED, SPARSE
from tfptr.tf.dtypes import BY_CODE, Shape, shape_text

if TYPE_CHECKING:
    from collections.abc import Mapping

INIT_OP = "__saved_model_init_op"

_NOT_CALLABLE = (INIT_OP, "__saved_model_train_op")
_KINDS = {1: SPARSE, 3: RAGGED}  # by the class of a TypeSpecProto


class TensorSpec:
    """An input or output of a signature, as `signature.inputs` and `signature.outputs` hold them.

    name          what the signature calls it
    kind          "dense", "sparse", "ragged", or "composite" for any other that has parts
    shape         a tuple with None for each unknown dimension; None if the rank is unknown
    tensor_name   what the graph calls a dense one
    components    for any other, the graph's tensors that make it up
    part_names    the names under which an input's parts may also be given one by one, if any
    """

    def __init__(self, name: str, info: Any, part_names: tuple[str, ...] = ()) -> None:
        self.name, self.kind, self.part_names = name, "dense", part_names
        self.tensor_name: str = info.name
        self.components: tuple[str, ...] = _components(info)
        self.shape: Shape = None
        self._type = BY_CODE[info.dtype]
        if info.HasField("tensor_shape"):
            self.shape = protos.shape_of(info.tensor_shape)
        if info.HasField("coo_sparse"):
            self.kind = SPARSE
        elif self.components:
            spec = info.composite_tensor.type_spec
            state = spec.type_state.tuple_value.values
            self.kind = _KINDS.get(spec.type_spec_class, OTHER) if len(state) > 1 else OTHER
            if self.kind == SPARSE and len(self.components) != 3:
                self.kind = OTHER
            if self.kind != OTHER:
                self.shape, self._type = protos.shape_of(state[0].shape), BY_CODE[state[1].dtype]

    @property
    def dtype(self) -> Any:
        """NumPy's dtype, which is `object` for strings; TensorFlow's name where NumPy has none."""
        return self._type.public

    def __str__(self) -> str:
        if self.kind == OTHER:
            return f"{self.name}: {OTHER}"
        kind = f"{self.kind} " if self.components else ""
        return f"{self.name}: {kind}{self._type.name}{shape_text(self.shape)}"

    def __repr__(self) -> str:
        return f"<TensorSpec {self}>"


def _components(info: Any) -> tuple[str, ...]:
    if info.HasField("coo_sparse"):
        return info.coo_sparse.indices, info.coo_sparse.values, info.coo_sparse.dense_shape
    parts = info.composite_tensor.components
    return tuple(name for part in parts for name in _components(part) or [part.name])


def specs_in(entries: Any) -> Mapping[str, TensorSpec]:
    ordered = sorted(entries, key=lambda entry: entry.key)
    return MappingProxyType({entry.key: TensorSpec(entry.key, entry.value) for entry in ordered})


def definitions_in(meta_graph: Any) -> dict[str, Any]:
    """The SignatureDefs that can be called, by name."""
    entries = meta_graph.signature_def
    return {entry.key: entry.value for entry in entries if entry.key not in _NOT_CALLABLE}
