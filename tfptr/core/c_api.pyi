"""The declarations of c_api.pxd, as far as mypy can use them."""

from typing import Any, TypeAlias

i64: TypeAlias = int
u64: TypeAlias = int
Done: TypeAlias = None
DONE: None
Dynamic: Any
Borrowed: TypeAlias = Any
Bytes: TypeAlias = Any

def plus(first: int, second: int) -> int: ...
def times(first: int, second: int) -> int: ...
def load_bits(address: int, size: int) -> int: ...
def __getattr__(name: str) -> Any: ...
