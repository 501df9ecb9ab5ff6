"""The declarations of c_types.pxd, as far as mypy can use them."""

from typing import Any, TypeAlias

BlockField: TypeAlias = Any
Sizes: TypeAlias = Any
Tensors: TypeAlias = Any
Text: TypeAlias = Any

def __getattr__(name: str) -> Any: ...
