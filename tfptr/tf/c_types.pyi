"""The declarations of c_types.pxd, as far as mypy can use them."""

from typing import Any, TypeAlias

Address: TypeAlias = Any
Arguments: TypeAlias = Any
Dims: TypeAlias = Any
Doubles: TypeAlias = Any
FewBytes: TypeAlias = Any
Flags: TypeAlias = Any
Floats: TypeAlias = Any
Input: TypeAlias = Any
Ints: TypeAlias = Any
Results: TypeAlias = Any
Sizes: TypeAlias = Any
Text: TypeAlias = Any
Texts: TypeAlias = Any

def __getattr__(name: str) -> Any: ...
