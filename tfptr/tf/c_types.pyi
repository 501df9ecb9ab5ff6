"""The declarations of c_types.pxd, as far as mypy can use them."""

from typing import Any, TypeAlias

Address: TypeAlias = Any
Arguments: TypeAlias = Any
Dims: TypeAlias = Any
FewBytes: TypeAlias = Any
Input: TypeAlias = Any
Results: TypeAlias = Any
Sizes: TypeAlias = Any
Texts: TypeAlias = Any

def __getattr__(name: str) -> Any: ...
